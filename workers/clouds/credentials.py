"""Storing, testing and removing cloud credentials."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from core import jobs
from core.encryption import Sealed
from core.errors import Conflict, Invalid
from core.jobs import Clock
from core.leases import Lease
from tenants import records
from workers.clouds import accounts
from workers.models import CloudCredential, Listing, Machine, MachinePool, Orphan
from workers.providers import errors
from workers.providers.interface import DISTRIBUTIONS, Access, ListedImage, Provider, Size

RETEST_AFTER = timedelta(days=1)


@transaction.atomic
def create(*, secrets: Mapping[str, str], actor: str, **values: Any) -> CloudCredential:
    """`secrets` has the provider's `secret_fields`. It is tested in the background."""
    credential = CloudCredential(**values)
    credential.secrets = _sealed(credential, secrets)
    _check_regions(credential, credential.allowed_regions)
    records.create(credential, actor=actor)
    jobs.wake(credential)
    return credential


def update(
    credential: CloudCredential,
    values: dict[str, Any],
    *,
    actor: str,
    secrets: Mapping[str, str] | None = None,
) -> CloudCredential:
    changes = records.differences(credential, values, fixed=["name", "provider"])
    _check_regions(credential, changes.get("allowed_regions", []))
    if secrets:
        changes["secrets"] = _sealed(credential, secrets)
        if Machine.objects.filter(pool__credential=credential).exists() or credential.orphans.exists():
            _refuse_another_account(credential, changes)
    elif "endpoint" in changes:
        # Otherwise anyone who may edit a credential could have its secrets sent to a server of theirs.
        raise Invalid("endpoint", "To change the endpoint, give the secrets again.")
    elif not changes:
        return credential
    untested = {"throttled_until": None, "tested_at": None, "error": ""}
    with transaction.atomic():
        records.update(credential, changes, actor=actor)
        CloudCredential.objects.filter(pk=credential.pk).update(**untested)
        if credential.allowed_regions:
            credential.listings.exclude(region__in=credential.allowed_regions).delete()
        jobs.wake(credential)
    credential.refresh_from_db(fields=list(untested))
    return credential


def delete(credential: CloudCredential, *, actor: str, force: bool = False) -> None:
    """Refused while it has pools or orphans. `force` forgets the orphans of an account that is closed."""
    with transaction.atomic():
        if force:
            credential.orphans.all().delete()
        records.delete(credential, actor=actor)


def test(
    credential: CloudCredential, clock: Clock = timezone.now, *, trusted: bool = True
) -> CloudCredential:
    """Stores the outcome in `error`, and on success learns the account and its regions.

    A test only reads. Unless it is `trusted`, one that passes leaves `error` as it is.
    """
    found: dict[str, Any] = {"tested_at": clock(), "error": "" if trusted else credential.error}
    try:
        with accounts.using(credential, clock, urgent=True, failure_reason="TestFailed") as account:
            found |= {"account": account.provider.account(), "regions": account.provider.regions()}
    except errors.ProviderError as error:
        found["error"] = str(error)
        accounts.note_failure(credential, str(error), clock(), "TestFailed")
    with transaction.atomic():
        # A result for secrets or regions that were replaced meanwhile says nothing.
        tested = {"secrets": credential.secrets, "allowed_regions": credential.allowed_regions}
        if CloudCredential.objects.filter(pk=credential.pk, **tested).update(**found):
            # Every region is swept: after a restore, machines can be where no pool is.
            scopes = found.get("regions", ()) if credential.provider_type.regional else [""]
            Listing.objects.bulk_create(
                (Listing(credential=credential, region=s) for s in scopes), ignore_conflicts=True
            )
    if not found["error"]:
        for machine in erring_machines(credential).only("pk"):
            jobs.wake(machine)
    for field, value in found.items():
        setattr(credential, field, value)
    return credential


def retest(credential: CloudCredential, lease: Lease, clock: Clock) -> timedelta:
    # A credential that may read but not buy passes every test while its machines are refused.
    is_still_refused = (
        credential.error and erring_machines(credential).filter(message__contains=credential.error).exists()
    )
    failing = test(credential, clock, trusted=not is_still_refused).error
    return accounts.RETEST_FAILED_AFTER if failing else RETEST_AFTER


def erring_machines(credential: CloudCredential) -> QuerySet[Machine]:
    """Those whose last step ended in an error, and that pause before they try again."""
    return Machine.objects.filter(pool__credential=credential, errors_in_a_row__gt=0)


def refuse_unless_allowed(credential: CloudCredential, region: str) -> None:
    if not _allows(credential, region):
        allowed = ", ".join(credential.allowed_regions)
        raise Invalid("region", f"{region} is not among the allowed_regions of {credential}: {allowed}.")


def sizes(credential: CloudCredential, region: str) -> list[Size]:
    """What the provider sells there now, with prices."""
    refuse_unless_allowed(credential, region)
    with _asking(credential) as provider:
        return sorted(provider.sizes(region), key=lambda size: size.name)


def gpu_regions(credential: CloudCredential) -> list[str]:
    with _asking(credential) as provider:
        return provider.gpu_regions()


def images(credential: CloudCredential, region: str) -> list[ListedImage] | None:
    """The images that a machine can be made of there. None if the provider can't list its images."""
    refuse_unless_allowed(credential, region)
    with _asking(credential) as provider:
        listed = provider.listed_images(region)
    if listed is None:
        return None
    usable = (image for image in listed if image.distribution.lower() in DISTRIBUTIONS)
    return sorted(usable, key=lambda image: (image.distribution, image.name))


@contextmanager
def _asking(credential: CloudCredential) -> Iterator[Provider]:
    """For a person who waits for the answer."""
    try:
        with accounts.using(credential, timezone.now, urgent=True) as account:
            yield account.provider
    except errors.ProviderError as error:
        raise Conflict("provider_error", str(error)) from None


def _sealed(credential: CloudCredential, secrets: Mapping[str, str]) -> Sealed:
    provider = credential.provider_type
    given = {name: value.strip() for name, value in secrets.items() if value}
    attr = "token" if provider.secret_fields == ("token",) else "keys"
    if given.keys() != set(provider.secret_fields):
        raise Invalid(attr, f"{provider.title} takes {' and '.join(provider.secret_fields)}.", "required")
    if not all(re.fullmatch("[!-~]{1,1000}", value) for value in given.values()):
        raise Invalid(attr, "A secret holds only ASCII characters, and no spaces.")
    try:
        provider(Access(given, tag=""))
    except errors.NotInstalled as error:
        raise Invalid("provider", str(error), "not_installed") from None
    return Sealed.of(json.dumps(given))


def _check_regions(credential: CloudCredential, allowed: list[str]) -> None:
    if not allowed:
        return
    if not credential.provider_type.regional:
        raise Invalid("allowed_regions", f"{credential.provider_type.title} has one API for all its regions.")
    in_use = {
        *MachinePool.objects.filter(credential=credential.pk).values_list("region", flat=True),
        *Orphan.objects.filter(credential=credential.pk).values_list("region", flat=True),
    }
    if taken_away := sorted(each for each in in_use if _allows(credential, each) and each not in allowed):
        raise Invalid("allowed_regions", f"{credential} has pools or orphans in {', '.join(taken_away)}.")


def _allows(credential: CloudCredential, region: str) -> bool:
    return not credential.allowed_regions or region in credential.allowed_regions


def _refuse_another_account(credential: CloudCredential, changes: dict[str, Any]) -> None:
    """Seen from another account, its machines would look as if they were gone, and be forgotten."""
    changed = copy(credential)
    for field, value in changes.items():
        setattr(changed, field, value)
    try:
        found = accounts.Account(changed, timezone.now, reserve=0).provider.account()
    except errors.ProviderError as error:
        message = f"{credential} has machines, so new secrets must be shown to work first. {error}"
        raise Conflict("provider_error", message) from None
    if credential.account not in ("", found):
        raise Conflict("in_use", f"These secrets are of another account than the machines of {credential}.")
