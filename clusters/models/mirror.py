"""The mirror of a cluster's objects."""

from django.db import models
from django.utils import timezone

from clusters.models.clusters import Cluster


class Feed(models.Model):
    """How far the mirror has followed one kind of object."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="feeds")
    kind = models.CharField(max_length=40)
    served = models.BooleanField(default=False)
    resource_version = models.BigIntegerField(default=0)
    # Counts this feed's writes, so a reader can ask for what changed.
    revision = models.BigIntegerField(default=0)
    # The API server was last heard from then, and the mirror is trusted until `fresh_until`.
    synced_at = models.DateTimeField(null=True)
    fresh_until = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "kind"], name="one_feed_per_kind")]

    def __str__(self) -> str:
        return self.kind


class Mirrored(models.Model):
    """The facts of one object. A deleted one stays for a while, so that passes learn when it went."""

    feed = models.ForeignKey(Feed, models.CASCADE, related_name="mirrored", db_index=False)
    uid = models.CharField(max_length=64)
    facts = models.TextField()
    revision = models.BigIntegerField()
    gone_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["feed", "uid"], name="one_row_per_object")]
        indexes = [models.Index(fields=["feed", "revision"])]

    def __str__(self) -> str:
        return self.uid
