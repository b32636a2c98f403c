"""Talking to a cloud account within its rate limits, however many tasks do so at once."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property

import msgspec
from django.db import transaction
from django.db.models import F

from core.jobs import Clock
from tenants import events
from workers.models import CloudCredential, Installation, Listing, Machine, ProviderErrorCount
from workers.providers import errors
from workers.providers.interface import Access, Instance, Provider

# A task starts only while this many requests are left, so that one under way can finish.
RESERVE = 30
LISTING_AGE = timedelta(seconds=10)
RETEST_FAILED_AFTER = timedelta(minutes=5)


class OverBudget(errors.Throttled):
    """Our own limit, which keeps the provider's from being reached."""


class Account:
    def __init__(self, credential: CloudCredential, clock: Clock, reserve: int) -> None:
        self.credential, self.clock, self._reserve = credential, clock, reserve

    @cached_property
    def provider(self) -> Provider:
        credential = self.credential
        secrets = json.loads(credential.secrets.open())
        return credential.provider_type(
            Access(
                secrets,
                Installation.own_tag(),
                credential.endpoint,
                self._meter,
                tuple(credential.allowed_regions),
            )
        )

    def listing_for(self, region: str) -> Listing:
        scope = region if self.credential.provider_type.regional else ""
        return Listing.objects.get_or_create(credential=self.credential, region=scope)[0]

    def instances(
        self, region: str, no_older_than: timedelta = LISTING_AGE
    ) -> tuple[list[Instance], datetime]:
        """Our instances, and when they were listed. All of an account's machines share one listing."""
        listing, now = self.listing_for(region), self.clock()
        if listing.listed_at and now - listing.listed_at < no_older_than:
            return msgspec.json.decode(listing.instances, type=list[Instance]), listing.listed_at
        found = self.provider.instances(region)
        names = set(Machine.objects.values_list("name", flat=True))
        ours = [instance for instance in found if instance.tagged or instance.machine in names]
        older = Listing.objects.filter(pk=listing.pk).exclude(listed_at__gt=now)
        older.update(instances=msgspec.json.encode(ours).decode(), listed_at=now)
        return ours, now

    @transaction.atomic
    def _meter(self) -> None:
        row = CloudCredential.objects.filter(pk=self.credential.pk)
        state = row.select_for_update(no_key=True).values_list("budget_whole_at", "throttled_until").first()
        now, budget = self.clock(), self.credential.provider_type.budget
        whole_at, throttled_until = (max(time or now, now) for time in state or (now, now))
        each = timedelta(seconds=1 / budget.per_second)
        wait = max(whole_at + each * (1 + self._reserve - budget.burst), throttled_until) - now
        if wait > timedelta():
            # Spread out, so that the tasks that were turned away don't all return at once.
            seconds = wait.total_seconds() + random.uniform(0, 20)
            raise OverBudget("Waiting its turn within the provider's rate limit.", seconds)
        row.update(budget_whole_at=whole_at + each)
        self._reserve = 0


@transaction.atomic
def note_failure(credential: CloudCredential, error: str, now: datetime, reason: str) -> None:
    # A failure of secrets that were replaced meanwhile says nothing.
    healthy = CloudCredential.objects.filter(pk=credential.pk, secrets=credential.secrets, error="")
    if healthy.update(error=error, due_at=now + RETEST_FAILED_AFTER):
        events.record(credential, reason, error)


@contextmanager
def using(
    credential: CloudCredential, clock: Clock, *, urgent: bool = False, failure_reason: str = "Refused"
) -> Iterator[Account]:
    """Counts the provider's errors as they pass. `urgent` is for a person who is waiting.

    A provider that refuses the credential makes it failing, with an event that has `failure_reason`.
    """
    try:
        yield Account(credential, clock, 0 if urgent else RESERVE)
    except OverBudget:
        raise
    except errors.ProviderError as error:
        row = CloudCredential.objects.filter(pk=credential.pk)
        if isinstance(error, errors.Throttled):
            row.update(throttled_until=clock() + timedelta(seconds=error.retry_after))
        if isinstance(error, errors.Unauthorized):
            note_failure(credential, str(error), clock(), failure_reason)
        if row.exists():
            count, _ = ProviderErrorCount.objects.get_or_create(
                credential=credential, kind=type(error).__name__
            )
            ProviderErrorCount.objects.filter(pk=count.pk).update(count=F("count") + 1)
        raise
