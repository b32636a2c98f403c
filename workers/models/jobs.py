import secrets
from uuid import UUID

from django.db import models

from clusters.models import Cluster
from core import jobs
from core.jobs import Scheduled
from workers.models.clouds import CloudCredential, lane_of_credential


def new_tag() -> str:
    return f"gpuplane-{secrets.token_hex(4)}"


class Installation(models.Model):
    """The one row holds the tag that marks what this gpuplane owns, in clouds and in clusters."""

    tag = models.CharField(max_length=17, default=new_tag)

    def __str__(self) -> str:
        return self.tag

    @classmethod
    def own_tag(cls) -> str:
        return cls.objects.get_or_create(pk=1)[0].tag


class ClusterJob(Scheduled):
    """The reconciling of one cluster's worker pools, machine pools or VMs."""

    task = "gpuplane.reconcile_pools"
    lane = ("kind", "cluster")

    class Kind(models.TextChoices):
        WORKER_POOLS = "worker-pools"
        MACHINE_POOLS = "machine-pools"
        VMS = "vms"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=13, choices=Kind)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "kind"], name="one_job_per_kind")]

    def __str__(self) -> str:
        return f"{self.kind} of {self.cluster}"

    @classmethod
    def wake(cls, cluster_id: UUID, kind: Kind) -> None:
        jobs.wake(cls.objects.get_or_create(cluster_id=cluster_id, kind=kind)[0])


class QuoteJob(Scheduled):
    """The quoting of one credential's machine pools. A cluster's job would make all its pools wait for each cloud."""

    task = "gpuplane.quote_pools"
    lane = lane_of_credential("credential__")

    credential = models.OneToOneField(CloudCredential, models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"quotes of {self.credential}"

    @classmethod
    def wake(cls, credential_id: UUID) -> None:
        jobs.wake(cls.objects.get_or_create(credential_id=credential_id)[0])
