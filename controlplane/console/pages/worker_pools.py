from django.http import HttpRequest

from clusters.models import Namespace
from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import (
    BY_CLASS,
    BY_CLUSTER,
    BY_TENANT,
    CLUSTER,
    GPU_CLASS,
    TENANT,
    Column,
    itself,
    sortable,
    status_column,
)
from controlplane.console.outcomes import Outcome, deletion
from controlplane.console.page import Page
from controlplane.console.widgets import badge
from core.wording import counted
from gpus.domain.wording import gpus
from workers.models import WorkerPool
from workers.pods import pools

CHANGEABLE = (
    *("image", "replicas", "gpu_class", "gpus_per_worker", "spot", "command", "args", "env"),
    *("scratch_path", "scratch_size", "template"),
)


class AddWorkerPool(Add[WorkerPool]):
    label = "Add a worker pool"
    asks = ("name", *CHANGEABLE)
    for_members = True

    def fields(self) -> fields.Fields:
        found = Namespace.objects.select_related("tenant", "cluster").order_by("tenant__name", "name")
        return {
            "namespace": fields.NamespaceChoice(self.viewer.own(found, "tenant"), empty_label="Choose…")
        } | super().fields()

    def perform(self, values: Values) -> WorkerPool:
        return pools.create(actor=self.actor, by_tenant=not self.viewer.sees_fleet, **values)


class EditWorkerPool(Edit[WorkerPool]):
    asks = CHANGEABLE
    for_members = True

    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        return ["A change to anything but the replicas replaces the workers, a few at a time."]

    def fields(self) -> fields.Fields:
        found = super().fields()
        # The environment often holds secrets, so it is never sent back.
        env = found["env"]
        assert isinstance(env, fields.YAMLField)
        env.widget = fields.SecretArea(env.widget.attrs)
        env.help_text = "Replaces the whole environment, which isn't shown. Empty keeps it, and {} clears it."
        return found

    def perform(self, values: Values) -> WorkerPool:
        return pools.update(self.row, values, actor=self.actor, by_tenant=not self.viewer.sees_fleet)


class Scale(Action[WorkerPool]):
    verb, label = "scale", "Scale"
    asks = ("replicas",)
    for_members = True

    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        pool = self.row
        each = gpus(pool.gpus_per_worker or 0, pool.gpu_class or "")
        return [
            f"It has {pool.ready_replicas} of {pool.replicas} ready. Each counts {each} in {pool.tenant}'s quota."
        ]

    def perform(self, values: Values) -> Outcome:
        pool = pools.update(self.row, values, actor=self.actor, by_tenant=not self.viewer.sees_fleet)
        return Outcome(
            f"It now wants {counted(pool.replicas, 'worker')}.", "This page shows how many are ready."
        )


class DeleteWorkerPool(Delete[WorkerPool]):
    for_members = True

    def effect(self) -> list[str]:
        workers = counted(self.row.replicas, "worker")
        return [f"Deletes its Deployment of {workers}, which stops them and frees their GPUs."]

    def fields(self) -> fields.Fields:
        force = fields.tick("Force", "Forget it now, even if its Deployment can't be deleted.")
        return {"force": force} if self.viewer.sees_fleet else {}

    def perform(self, values: Values) -> Outcome:
        if left_behind := pools.delete(self.row, actor=self.actor, **values):
            return Outcome("Forgotten.", left_behind=[left_behind])
        return deletion(self.row, "It goes with its Deployment.")


def status_of(pool: WorkerPool) -> str:
    return (
        badge("Deleting")
        if pool.deleted_at
        else badge(pool.reason, "warn")
        if pool.reason
        else badge("Ready")
    )


class WorkerPools(Page[WorkerPool]):
    icon = "stack"
    about = "Identical pods that gpuplane keeps as a Deployment."
    tenant_field = "tenant"
    related = ("tenant", "cluster", "namespace", "gpu_class")
    ordering = ("name",)
    columns = (
        itself(),
        status_column(status_of, "reason"),
        *(TENANT, GPU_CLASS),
        sortable("GPUs each", "gpus_per_worker"),
        Column("Ready", lambda pool: f"{pool.ready_replicas} of {pool.replicas}", "replicas"),
        Column("Image", lambda pool: widgets.code(pool.image), "image"),
    )
    details = (
        CLUSTER,
        Column("Namespace", "namespace"),
        Column("Spot", "spot"),
        Column("Command", "command"),
        Column("Arguments", "args"),
        Column("Environment variables", lambda pool: ", ".join(pool.env)),
        Column(
            "Scratch volume", lambda pool: pool.scratch_path and f"{pool.scratch_path} {pool.scratch_size}"
        ),
        Column("Template", "template"),
    )
    filters = (BY_TENANT, BY_CLASS, BY_CLUSTER)
    search_fields = ("name", "tenant__name", "image")
    verbs = (AddWorkerPool, Scale, EditWorkerPool, DeleteWorkerPool)

    def is_in_progress(self, row: WorkerPool) -> bool:
        is_at_size = row.ready_replicas == row.current_replicas == row.replicas
        return bool(row.deleted_at or row.reason) or not is_at_size

    def notices(self, request: HttpRequest, row: WorkerPool) -> list[str]:
        return [widgets.notice(f"{row.reason}.", row.message)] if row.reason else []
