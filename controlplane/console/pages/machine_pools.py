from functools import cached_property

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase

from controlplane.console import cloud_choices, fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import (
    BY_CLASS,
    BY_CLUSTER,
    CLUSTER,
    GPU_CLASS,
    Column,
    by,
    itself,
    names_of,
    sortable,
    status_column,
)
from controlplane.console.outcomes import Outcome, deletion
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, badge
from core.wording import counted, listed, some
from gpus.inventory import maintenance
from workers.machines import pools
from workers.machines.pools import holdups, spend
from workers.models import CloudCredential, Machine, MachinePool
from workers.providers import options
from workers.terms import MachinePhase

CHANGEABLE = (
    *("instance_type", "image", "spot", "gpu_class", "min_replicas", "max_replicas", "max_hourly_spend"),
    *(
        "idle_seconds",
        "batch_size",
        "labels",
        "taints",
        "volumes",
        "options",
        "install_driver",
        "join_method",
    ),
    *("join_url", "launch_timeout_seconds", "join_timeout_seconds", "gpu_timeout_seconds"),
)
FOLLOW = "This page shows its machines as they come and go."


def each_costs(pool: MachinePool) -> str:
    price = pool.blueprint and pool.blueprint.price
    return widgets.price(price, "USD") if price else "unknown"


def hourly_spend(pool: MachinePool) -> str:
    machines = pool.machines.all()
    unpriced = sum(bool(machine.launched_at) and machine.price_per_hour is None for machine in machines)
    parts = [widgets.price(known, "USD")] if (known := spend.per_hour(machines)) or not unpriced else []
    return " + ".join(parts + ([f"{counted(unpriced, 'machine')} of unknown price"] if unpriced else []))


def failed(pool: MachinePool) -> list[Machine]:
    return [machine for machine in pool.machines.all() if machine.phase == MachinePhase.ERROR]


class AddMachinePool(Add[MachinePool]):
    """It asks for the credential and the region first, since they decide what can be bought."""

    label = "Add a machine pool"
    asks = (*pools.FIXED, "replicas", *CHANGEABLE)

    @cached_property
    def place(self) -> tuple[CloudCredential | None, str]:
        sent = self.request.POST or self.request.GET
        first = forms.Form(sent)
        first.fields = fields.of_model(MachinePool, ["credential", "region"])
        first.is_valid()
        return first.cleaned_data.get("credential"), first.cleaned_data.get("region", "")

    def respond(self) -> HttpResponseBase:
        credential, region = self.place
        if self.request.method == "POST" or (credential and region):
            return super().respond()
        form = forms.Form(initial={"credential": credential}, label_suffix="")
        form.fields = fields.of_model(MachinePool, ["credential"])
        if credential:
            form.fields["credential"].widget = forms.HiddenInput()
            form.fields["region"] = cloud_choices.region_field(credential)
        said = (
            f"Where does it buy with {credential}?" if credential else "Which cloud account does it buy from?"
        )
        return self.show("admin/choose.html", form=form, effect=[said])

    def effect(self) -> list[str]:
        credential, region = self.place
        where = f" in {region}, with {credential}," if credential and region else ","
        return [
            f"It buys machines{where} and joins them to the cluster. You see what that costs before it does."
        ]

    def fields(self) -> fields.Fields:
        found, (credential, region) = super().fields(), self.place
        if credential and region:
            cloud_choices.offer_lists(found, credential, region, None)
            found["credential"].widget, found["region"].widget = forms.HiddenInput(), forms.HiddenInput()
        return found

    def perform(self, values: Values) -> Outcome:
        cloud_choices.take_other_image(values)
        values["options"] = options.from_text(values["credential"].provider_type, values["options"])
        self.confirm(cloud_choices.cost_of(pools.consult(values)))
        pool = pools.create(actor=self.actor, **values)
        return Outcome(self.done, FOLLOW if pool.replicas else "", row=pool)


class EditMachinePool(Edit[MachinePool]):
    asks = CHANGEABLE

    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        return ["A change to what machines are made of affects only those bought from now on."]

    def fields(self) -> fields.Fields:
        cloud_choices.offer_lists(found := super().fields(), self.row.credential, self.row.region, self.row)
        return found

    def initial(self) -> Values:
        return super().initial() | {cloud_choices.OTHER_IMAGE: ""}

    def perform(self, values: Values) -> MachinePool:
        cloud_choices.take_other_image(values)
        values["options"] = options.from_text(self.row.credential.provider_type, values["options"])
        if (cost := cloud_choices.cost_of(pools.consult(values, self.row))) != cloud_choices.cost_of(
            self.row
        ):
            self.confirm(cost)
        return pools.update(self.row, values, actor=self.actor)


class Scale(Action[MachinePool]):
    verb, label = "scale", "Scale"
    asks = ("replicas",)

    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        pool = self.row
        growing = f"It also sizes itself, between {pool.min_replicas} and {pool.max_replicas}."
        return [
            f"It has {counted(len(pool.machines.all()), 'machine')}. The hourly price of one is {each_costs(pool)}.",
            "Broken and empty machines go first, and one that has a device is never scaled away.",
            *[growing] * pool.grows,
        ]

    def perform(self, values: Values) -> Outcome:
        if values["replicas"] > self.row.replicas:
            self.confirm(cloud_choices.cost_of(pools.consult(values, self.row)))
        pool = pools.update(self.row, values, actor=self.actor)
        return Outcome(f"It now wants {counted(pool.replicas, 'machine')}.", FOLLOW)


class Retry(Action[MachinePool]):
    verb, label = "retry", "Retry"

    def is_offered(self) -> bool:
        pool = self.row
        return not pool.deleted_at and bool(
            pool.failures or pool.paused_until or pool.quote_error or failed(pool)
        )

    def effect(self) -> list[str]:
        said = [
            "Closes the circuit breaker and ends any pause. If the cause is still there, more machines fail."
        ]
        if machines := failed(self.row):
            said.append(
                f"These take their failed step again: {listed(machines)}. To have one replaced, delete it instead."
            )
        return said

    def perform(self, values: Values) -> Outcome:
        again = counted(len(failed(self.row)), "failed machine") if failed(self.row) else ""
        pools.retry(self.row, actor=self.actor)
        return Outcome("Its failures no longer keep it from buying.", again and f"Trying {again} again.")


class DeleteMachinePool(Delete[MachinePool]):
    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        nodes = self.row.machines.exclude(node="").values("node")
        devices = maintenance.occupying(self.row.cluster_id).filter(node__in=nodes).order_by("pk")
        names = [f"{device.tenant}/{device}" for device in devices.select_related("tenant")]
        return [
            f"Drains and deletes its {counted(len(self.row.machines.all()), 'machine')}, volumes included. "
            "One that has devices stays, and is paid for, until they are released or moved.",
            f"Devices on them: {some(names, 20)}." if names else "None of them has a device.",
        ]

    def perform(self, values: Values) -> Outcome:
        pools.delete(self.row, actor=self.actor)
        return deletion(self.row, "It goes with its last machine. Until then they are paid for.")


def tone_of(pool: MachinePool) -> str:
    return "bad" if pool.reason in holdups.STOPPED else "warn"


def status_of(pool: MachinePool) -> str:
    if pool.deleted_at:
        return badge("Deleting")
    if pool.reason:
        return badge(pool.reason, tone_of(pool))
    if failed(pool):
        return badge("Failed machines", "bad")
    if any(machine.trouble for machine in pool.machines.all()):
        return badge("Unhealthy machines", "bad")
    return badge("Ready" if is_at_size(pool) else "Scaling")


def is_at_size(pool: MachinePool) -> bool:
    return ready(pool) == pool.replicas == len(pool.machines.all())


def ready(pool: MachinePool) -> int:
    return sum(machine.is_working for machine in pool.machines.all())


class MachinePools(Page[MachinePool]):
    icon = "cloud"
    about = "Cloud GPU machines kept joined to a cluster. With a class and a maximum, a pool grows on demand."
    related = ("cluster", "credential", "gpu_class")
    columns = (
        itself(),
        status_column(status_of, "reason"),
        *(CLUSTER, GPU_CLASS),
        sortable("Size", "instance_type"),
        sortable("Region", "region"),
        Column("Ready", lambda pool: f"{ready(pool)} of {pool.replicas}", "replicas"),
        Column("Hourly spend", hourly_spend),
    )
    details = (
        Column("Credential", "credential"),
        Column("Image", "image"),
        Column("Hourly price of one", each_costs),
        Column("Spot", "spot"),
        Column("Grows on demand", lambda p: p.grows and f"From {p.min_replicas} to {p.max_replicas}"),
        Column(
            "Hourly cap",
            lambda p: p.max_hourly_spend is not None and widgets.price(p.max_hourly_spend, "USD"),
        ),
        Column("Keeps an idle machine", lambda pool: widgets.span(pool.idle_seconds)),
        Column("Labels", "labels"),
        Column("Taints", "taints"),
        Column("Volumes", "volumes"),
        Column("Last failure", "last_failure"),
    )
    filters = (BY_CLUSTER, BY_CLASS, by("credential", "credential__name", names_of(CloudCredential)))
    search_fields = ("name", "instance_type", "region")
    verbs = (AddMachinePool, Scale, Retry, EditMachinePool, DeleteMachinePool)

    def get_queryset(self, request: HttpRequest) -> QuerySet[MachinePool]:
        return super().get_queryset(request).prefetch_related("machines")

    def is_in_progress(self, row: MachinePool) -> bool:
        return bool(row.deleted_at or row.reason) or not is_at_size(row)

    def notices(self, request: HttpRequest, row: MachinePool) -> list[str]:
        found: list[str] = [widgets.notice(f"{row.reason}.", row.message, tone_of(row))] if row.reason else []
        if error := row.credential.error:
            found.append(widgets.notice(f"Its credential {row.credential} is failing.", error, "bad"))
        return found

    def panels(self, request: HttpRequest, row: MachinePool) -> list[Panel | None]:
        return [self.panel(request, Machine, pool=row)]
