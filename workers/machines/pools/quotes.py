"""Asking the provider what a pool's instance type and image are, and whether a machine could be made of them."""

from copy import copy
from datetime import timedelta
from typing import Any

import msgspec

from core.errors import Invalid
from core.jobs import Clock
from core.leases import Lease
from core.wording import some
from workers.clouds import accounts, credentials
from workers.machines.bootstrap import cloudinit
from workers.models import CloudCredential, ClusterJob, MachinePool, QuoteJob
from workers.models.blueprints import Quote
from workers.providers import errors
from workers.providers.interface import DISTRIBUTIONS, Access, Provider

KEEP_FOR, RETRY_AFTER = timedelta(hours=1), timedelta(seconds=30)
# As long as each part can be.
LONGEST_JOIN = cloudinit.Join("kubeadm", "v" * 40, "s" * 260, "h" * 64, "t" * 23)


def ask(pool: MachinePool, clock: Clock, *, urgent: bool = False) -> dict[str, Any]:
    """The pool's quote fields. A "no" raises `Invalid`; without an answer, the pool keeps the quote it has."""
    credentials.refuse_unless_allowed(pool.credential, pool.region)
    try:
        with accounts.using(pool.credential, clock, urgent=urgent) as account:
            if not pool.credential.account:
                # Known before the first purchase, so that new secrets can be checked against it.
                CloudCredential.objects.filter(pk=pool.credential_id).update(
                    account=account.provider.account()
                )
            quote = _quote(account.provider, pool)
    except errors.ProviderError as error:
        return {"quote": pool.quote, "quote_error": str(error), "quote_due_at": clock() + RETRY_AFTER}
    return {"quote": msgspec.to_builtins(quote), "quote_error": "", "quote_due_at": clock() + KEEP_FOR}


def run(job: QuoteJob, lease: Lease, clock: Clock) -> timedelta:
    """A cluster's job wakes this one when a quote is due."""
    for pool in job.credential.machine_pools.filter(deleted_at=None, quote_due_at__lte=clock()):
        lease.renew()
        refresh(pool, clock)
        ClusterJob.wake(pool.cluster_id, ClusterJob.Kind.MACHINE_POOLS)
    return KEEP_FOR


def refresh(pool: MachinePool, clock: Clock) -> None:
    """Prices move, and sizes and images are withdrawn."""
    try:
        fields = ask(pool, clock)
        refuse_long_user_data(pool, fields["quote"])
    except Invalid as refusal:
        fields = {"quote": None, "quote_error": refusal.message, "quote_due_at": clock() + 10 * RETRY_AFTER}
    MachinePool.objects.filter(pk=pool.pk, instance_type=pool.instance_type, image=pool.image).update(
        **fields
    )


def refuse_long_user_data(pool: MachinePool, quote: dict[str, Any] | None) -> None:
    quoted = copy(pool)
    quoted.quote = quote
    if blueprint := quoted.blueprint:
        provider = pool.credential.provider_type(Access({}, tag="t" * 17))
        size, limit = (
            len(cloudinit.for_machine(blueprint, provider, "m" * 40, LONGEST_JOIN).encode()),
            provider.max_user_data_bytes,
        )
        if size > limit:
            message = f"With these labels, taints and volumes the user data is {size} bytes."
            raise Invalid("labels", f"{message} {provider.title} takes {limit}.")


def _quote(provider: Provider, pool: MachinePool) -> Quote:
    if pool.region not in (regions := provider.regions()):
        raise Invalid("region", f"{provider.title} has no region {pool.region}. It has {', '.join(regions)}.")
    sizes = {size.name: size for size in provider.sizes(pool.region)}
    if (size := sizes.get(pool.instance_type)) is None:
        message = f"{provider.title} sells no GPU size {pool.instance_type} in {pool.region}."
        raise Invalid("instance_type", f"{message} It sells {some(sorted(sizes)) or 'none there'}.")
    try:
        image = provider.image(pool.region, pool.image)
    except (errors.NotFound, errors.Rejected) as error:
        raise Invalid("image", str(error)) from None
    if image.distribution.lower() not in DISTRIBUTIONS:
        raise Invalid("image", f"The image {pool.image} is {image.distribution}. Use Ubuntu or Debian.")
    if image.architecture != size.architecture:
        raise Invalid(
            "image", f"The image is for {image.architecture}, and {size.name} is {size.architecture}."
        )
    return Quote(size, image)
