"""How a cluster's passes have gone."""

import re

from django.db import models
from django.utils import timezone

from clusters.models.clusters import Cluster

# How an API server, or a proxy before it, refuses a token or an account that has lost its role.
_REFUSED_ACCOUNT = re.compile(r"\bUnauthorized\b|is forbidden: User |answered 40[13]\.")


class Health(models.TextChoices):
    HEALTHY = "Healthy"
    STARTING = "Starting"
    FAILING = "Failing"
    STALE = "Stale"


class PassState(models.Model):
    """A cluster's lease, and how its passes have gone."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="passes")
    holder = models.CharField(max_length=32, blank=True)
    held_until = models.DateTimeField(default=timezone.now)
    requested = models.BooleanField(default=False)
    full_requested = models.BooleanField(default=False)
    finished_at = models.DateTimeField(null=True)
    succeeded_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    failures_in_a_row = models.PositiveIntegerField(default=0)
    seconds = models.FloatField(default=0)
    count = models.PositiveBigIntegerField(default=0)
    error_count = models.PositiveBigIntegerField(default=0)
    total_seconds = models.FloatField(default=0)
    # A digest of the webhooks and policies last written. Empty means that none are installed.
    installed = models.CharField(max_length=64, blank=True)
    # The names of those in `rights.ADDED` that the watcher last found the account to lack.
    missing_rights = models.JSONField(default=list, db_default=[])
    # By pod UID, the API server's words for each eviction that a drain still asks for in vain.
    refused_evictions = models.JSONField(default=dict, db_default={})

    def __str__(self) -> str:
        return f"Passes of {self.cluster}"

    @property
    def health(self) -> str:
        if self.error:
            return Health.FAILING
        age = timezone.now() - (self.succeeded_at or self.cluster.created_at)
        if age.total_seconds() > 60:
            return Health.STALE
        return Health.HEALTHY if self.succeeded_at else Health.STARTING

    @property
    def is_in_trouble(self) -> bool:
        return self.health in (Health.FAILING, Health.STALE)

    @property
    def is_enforcing(self) -> bool:
        """Whether the webhooks are in the cluster. The mode only says whether they should be."""
        return bool(self.installed)

    @property
    def needs_renewal(self) -> bool:
        return bool(_REFUSED_ACCOUNT.search(self.error))
