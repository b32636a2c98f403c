"""One attempt at a step: what it works with, and the ways in which it can end other than by being done."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Q

from core.leases import Lease
from workers.clouds.accounts import LISTING_AGE, Account
from workers.models import Machine
from workers.providers import errors
from workers.providers.interface import Instance, Provider

# A cloud may deny for this long that something it has just created exists.
SETTLE = timedelta(seconds=settings.GPUPLANE_CLOUD_SETTLE_SECONDS)
POLL = timedelta(seconds=5)


class Waiting(Exception):
    """The step is taken again after a pause."""

    def __init__(self, message: str, pause: timedelta = POLL) -> None:
        super().__init__(message)
        self.pause = pause


class Failed(Exception):
    """The machine goes to Error."""


class Obstructed(Exception):
    """The cluster couldn't use the machine. It is given up, and that is no failure of its pool."""


class Vanished(Exception):
    """The machine's instance has ended, and not because we asked."""


class Attempt:
    def __init__(self, machine: Machine, lease: Lease, account: Account) -> None:
        self.machine, self.lease, self.account = machine, lease, account
        self.pool, self.cluster, self.region = machine.pool, machine.pool.cluster, machine.pool.region
        self.blueprint = machine.blueprint
        self.clock = account.clock

    @property
    def provider(self) -> Provider:
        return self.account.provider

    def save(self, **facts: Any) -> None:
        """What the provider or the cluster has said stays true whatever became of the machine meanwhile."""
        self._write([], facts)

    def intend(self, **values: Any) -> None:
        """As `save`, but the attempt ends here if the machine has been dismissed."""
        self._write([Q(step=self.machine.step)], values)

    @contextmanager
    def creating(self, **intent: Any) -> Iterator[None]:
        """Commits that something may be about to exist. Only a clear refusal takes that back."""
        intent |= {"requested_at": self.clock(), "unanswered": True}
        before = {field: getattr(self.machine, field) for field in intent}
        self.intend(**intent)
        try:
            yield
        except errors.ProviderError as error:
            if not isinstance(error, errors.Unavailable):
                self.save(**before)
            raise

    def is_settled(self, at: datetime | None = None) -> bool:
        """Whether "not found" can be believed of everything that was asked for."""
        return self.machine.requested_at is None or (at or self.clock()) >= self.machine.requested_at + SETTLE

    def instances(self, no_older_than: timedelta = LISTING_AGE) -> tuple[list[Instance], datetime]:
        """The listed instances that were bought for this machine, and when they were listed."""
        listed, at = self.account.instances(self.region, no_older_than)
        return [i for i in listed if i.machine == self.machine.name or i.id == self.machine.external_id], at

    def record(self, instance: Instance) -> None:
        launched_at = self.machine.launched_at or self.machine.requested_at or self.clock()
        self.save(
            external_id=instance.id,
            provider_id=instance.provider_id,
            launched_at=launched_at,
            unanswered=False,
        )

    def wait(self, message: str, failure: str, pause: timedelta = POLL) -> Waiting | Failed:
        """For a step that has looked, and seen that it isn't done. Not knowing never runs out a deadline."""
        deadline = self.machine.deadline
        return Failed(failure) if deadline and self.clock() >= deadline else Waiting(message, pause)

    def _write(self, conditions: list[Q], values: dict[str, Any]) -> None:
        self.lease.renew(*conditions, **values)
        for field, value in values.items():
            setattr(self.machine, field, value)
