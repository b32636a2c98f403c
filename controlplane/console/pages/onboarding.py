"""Adding a tenant, with all that it needs to begin."""

from django.db import transaction
from django.http import HttpResponseBase

from clusters import namespaces
from clusters.models import Cluster, Namespace
from controlplane.console import fields
from controlplane.console.actions import Add, Values
from controlplane.console.pages.members import email_field, show_invitation
from controlplane.console.pages.namespaces import confirm_handover
from controlplane.console.widgets import url_of
from core.errors import Invalid
from gpus.allocation import quotas
from gpus.models import Quota
from tenants import members, tenancy
from tenants.models import Member, Tenant
from tenants.roles import MemberRole

CHANGEABLE = ("parent", "external_id", "default_cluster", "vgpu_entitled")


class AddTenant(Add[Tenant]):
    label = "Add a tenant"
    asks = ("name", *CHANGEABLE)

    def fields(self) -> fields.Fields:
        own, more = super().fields(), fields.Fields()
        if self.viewer.has("add", Member):
            said = "They get a link, to set a password. You can also invite people later."
            more["email"] = email_field("Owner's email", said, required=False)
        if self.viewer.has("add", Quota):
            more["limit"] = limit = fields.of_model(Quota, ["limit"])["limit"]
            limit.label, limit.required, limit.help_text = (
                "Quota",
                False,
                "The most GPUs, of all classes together.",
            )
        more["default_cluster"] = own.pop("default_cluster")
        if self.viewer.has("add", Namespace):
            said = "Named like the tenant, in its default cluster. Its VMs and pods need one."
            more["with_namespace"] = fields.tick("Give it a managed namespace", said)
        return {"name": own.pop("name")} | more | own

    def initial(self) -> Values:
        clusters = list(Cluster.objects.all()[:2])
        usual: Values = {"default_cluster": clusters[0]} if len(clusters) == 1 else {}
        return usual | {"with_namespace": bool(clusters)} | super().initial()

    def perform(self, values: Values) -> Tenant | HttpResponseBase:
        email, limit = values.pop("email", ""), values.pop("limit", None)
        cluster = self._cluster_for(values) if values.pop("with_namespace", False) else None
        with transaction.atomic():
            tenant = tenancy.create_tenant(actor=self.actor, **values)
            if cluster:
                namespaces.assign(tenant, cluster, tenant.name, managed=True, actor=self.actor)
            if limit is not None and (default := tenant.quotas.first()):
                quotas.update_quota(default, {"limit": limit}, actor=self.actor)
            elif limit is not None:
                quotas.create_quota(tenant, None, limit, actor=self.actor)
            invitation = members.invite(tenant, email, MemberRole.OWNER, by=self.viewer) if email else None
        return show_invitation(self, invitation, url_of(tenant)) if invitation else tenant

    def _cluster_for(self, values: Values) -> Cluster:
        name, cluster = values["name"], values["default_cluster"]
        if cluster is None:
            raise Invalid("default_cluster", "Choose the cluster of its namespace, or untick the namespace.")
        confirm_handover(self, cluster, name)
        return cluster
