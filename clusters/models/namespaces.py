"""Tenants' namespaces, and the kubeconfigs that were fetched for them."""

from uuid import UUID

from django.conf import settings
from django.db import models

from clusters.models.clusters import Cluster
from core import jobs
from core.fields import Identified, name_field
from tenants.models import Tenant, Token


class Namespace(Identified):
    """Says whose a namespace is. Deleting this record leaves the namespace itself alone."""

    QUEUED = "Queued"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="namespaces")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="namespaces")
    name = name_field()
    managed = models.BooleanField(
        default=False,
        db_default=False,
        help_text="gpuplane keeps privileged pods and other tenants out, and its tenant can fetch a kubeconfig.",
    )
    exists = models.BooleanField(default=False, editable=False)
    # Why a managed one isn't set up.
    reason = models.CharField(max_length=40, blank=True, default="", db_default="", editable=False)
    message = models.TextField(blank=True, default="", db_default="", editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_tenant_per_namespace")]

    def __str__(self) -> str:
        return self.name

    @property
    def holdup(self) -> str:
        """Why it isn't Ready, if it isn't."""
        reason = self.reason or ("" if self.exists else self.QUEUED)
        return "NotEnforced" if reason == self.QUEUED and not self.cluster.is_enforced else reason


class Kubeconfig(Identified):
    """A kubeconfig that was fetched and is still valid. Deleting the row ends it."""

    namespace = models.ForeignKey(Namespace, models.CASCADE, related_name="kubeconfigs")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    # It ends with the access of this person, and with this token.
    made_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    token = models.ForeignKey(Token, models.CASCADE, null=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.namespace}-{self.pk.hex[-6:]}"


class NamespaceJob(jobs.Scheduled):
    """The reconciling of one cluster's managed namespaces. A cluster has one from its first on."""

    task = "gpuplane.reconcile_namespaces"
    lane = ("cluster",)

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"namespaces of {self.cluster}"

    @classmethod
    def wake(cls, cluster_id: UUID) -> None:
        jobs.wake(cls.objects.get_or_create(cluster_id=cluster_id)[0])
