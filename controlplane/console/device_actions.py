"""Ordering a device, and what can be done to one."""

from django import forms
from django.core.validators import RegexValidator
from django.http import HttpResponseBase
from django.shortcuts import redirect

from controlplane.console import fields, sharing_panels
from controlplane.console.actions import Action, Add, Edit, Values
from controlplane.console.outcomes import Outcome
from core.fields import DNS_LABEL
from core.wording import counted, listed
from gpus.allocation import devices, queue
from gpus.domain import holds
from gpus.domain.phases import DeviceType, OnExpiry, Phase
from gpus.domain.wording import gpus
from gpus.inventory import spot_terms
from gpus.models import GPUDevice
from gpus.planner.state.ledger_tables import is_queued
from tenants import default_cluster

MOST_DESTINATIONS = 200
VM_NAME = RegexValidator(rf"^{DNS_LABEL}/[a-z0-9]([-.a-z0-9]*[a-z0-9])?\Z", "Write it as namespace/name.")


def is_live_hold(device: GPUDevice) -> bool:
    return device.type == DeviceType.HELD and not device.released_at


def is_own_hold(device: GPUDevice) -> bool:
    """A reservation's holds are changed and released only through it."""
    return is_live_hold(device) and not device.reservation_id


def _worded_expiry(found: fields.Fields) -> fields.Fields:
    choice = found["on_expiry"]
    assert isinstance(choice, forms.ChoiceField)
    choice.required = False
    choice.choices = [
        (OnExpiry.WAIT.value, "Wait for its workloads to end"),
        (OnExpiry.STOP.value, "Stop its workloads"),
    ]
    choice.help_text = (
        "Stopping makes the expiry a firm end, so the hold can use GPUs that are booked for later."
    )
    return found


def _given(values: Values) -> Values:
    """An unticked overflow means nothing for a hold that isn't shared."""
    is_said = {"on_expiry": values.get("on_expiry"), "overflow": values.get("for_namespace")}
    return {field: value for field, value in values.items() if is_said.get(field, True)}


def _worded_sharing(found: fields.Fields) -> fields.Fields:
    namespace = found["for_namespace"]
    namespace.label = "Shared with"
    namespace.help_text = "A namespace. Any workload there that asks for the class runs inside."
    return found


class Order(Add[GPUDevice]):
    label = "Order a device"
    asks = (
        "tenant",
        "name",
        "gpu_class",
        "count",
        "cluster",
        "expires_at",
        "on_expiry",
        "for_vm",
        "for_namespace",
        "overflow",
        "lend",
    )
    for_members = True

    def effect(self) -> list[str]:
        return [
            "The GPUs are held on one node, and billed, until they are released. Without room, the order waits."
        ]

    def fields(self) -> fields.Fields:
        found = _worded_sharing(_worded_expiry(super().fields()))
        fields.default_cluster_if_empty(found["cluster"])
        found["count"].initial = 1
        found["for_vm"].validators.append(VM_NAME)
        return found

    def perform(self, values: Values) -> Outcome:
        cluster = default_cluster.choose(values["tenant"], values.pop("cluster"))
        device = devices.order(cluster=cluster, actor=self.actor, **_given(values))
        self.warn(spot_terms.warnings_about_order(device))
        return Outcome("Ordered.", device.message, row=device)


class SetExpiry(Edit[GPUDevice]):
    label = "Set expiry"
    asks = ("expires_at", "on_expiry")
    for_members = True

    def is_offered(self) -> bool:
        return is_own_hold(self.row)

    def effect(self) -> list[str]:
        return ["It is released at its expiry. Empty means never."]

    def fields(self) -> fields.Fields:
        return _worded_expiry(super().fields())

    def perform(self, values: Values) -> GPUDevice:
        return devices.update(self.row, _given(values), actor=self.actor)


class Share(Edit[GPUDevice]):
    verb, label = "share", "Set sharing"
    asks = ("for_namespace", "overflow")
    for_members = True

    def is_offered(self) -> bool:
        return is_own_hold(self.row) and not self.row.for_vm

    def fields(self) -> fields.Fields:
        return _worded_sharing(super().fields())

    def perform(self, values: Values) -> GPUDevice:
        return devices.update(self.row, values, actor=self.actor)


class Lend(Edit[GPUDevice]):
    verb, label = "lend", "Set lending"
    asks = ("lend",)
    for_members = True

    def is_offered(self) -> bool:
        return not self.row.reservation_id and (is_live_hold(self.row) or self.row.lend)

    def effect(self) -> list[str]:
        return sharing_panels.lending_effect(self.row)

    def perform(self, values: Values) -> GPUDevice:
        return devices.update(self.row, values, actor=self.actor)


class Promote(Action[GPUDevice]):
    verb, label = "promote", "Move to front"

    def is_offered(self) -> bool:
        return is_queued(self.row.as_plain())

    def effect(self) -> list[str]:
        device = self.row
        together = ", with the rest of its group" if device.group else ""
        if device.reservation:
            together = f", with the rest of the reservation {device.reservation}"
        return [
            f"It goes to the front of the queue for {device.gpu_class} in {device.cluster}{together}.",
            "Nodes are left to empty for it at once. Nothing is stopped, and those behind it may wait longer.",
        ]

    def perform(self, values: Values) -> HttpResponseBase:
        queue.promote(self.row, actor=self.actor)
        Outcome("Moved to the front.").tell(self.request)
        return redirect("admin:queue")


class Move(Action[GPUDevice]):
    verb, label = "move", "Move"

    def is_offered(self) -> bool:
        is_idle = is_live_hold(self.row) and self.row.phase == Phase.BOUND
        is_idle = is_idle and not (self.row.attachment_id or self.row.occupied)
        return is_idle and self.row.cluster.is_enforced and bool(devices.destinations(self.row))

    def effect(self) -> list[str]:
        device, room = self.row, len(devices.destinations(self.row))
        return [
            f"{device.tenant}'s hold of {gpus(device.count, device.gpu_class)} leaves {device.node}, once it has "
            f"another place. There are enough free GPUs on {counted(room, 'other node')}."
        ]

    def fields(self) -> fields.Fields:
        names = [(name, name) for name in devices.destinations(self.row)[:MOST_DESTINATIONS]]
        return {"node": forms.ChoiceField(choices=[("", "Wherever it fits best"), *names], required=False)}

    def perform(self, values: Values) -> Outcome:
        devices.move(self.row, actor=self.actor, node=values["node"])
        return Outcome(under_way="The next pass tries to move it. Its timeline then says whether it did.")


class Hold(Action[GPUDevice]):
    verb, label, done = "hold", "Hold", "It is now held for its VM."
    in_bulk = for_members = True

    def is_offered(self) -> bool:
        vmi = self.row.attachment
        is_running_vm = vmi is not None and vmi.kind != "Pod" and self.row.phase == Phase.ATTACHED
        is_unheld = self.row.type == DeviceType.ON_DEMAND and not (self.row.within_id or self.row.spot)
        return is_unheld and is_running_vm and not self.row.gpu_class.deleted_at

    def effect(self) -> list[str]:
        if self.row.within:
            return [f"It runs inside the hold {self.row.within}, so its GPUs are held already."]
        if self.row.spot:
            return ["It is spot work's, so it can't be held."]
        if not self.is_offered():
            return ["Only the on-demand device of a running VM can be turned into a hold."]
        return [f"{self.row.attachment} keeps these GPUs, and pays for them, also while it is stopped."]

    def perform(self, values: Values) -> GPUDevice:
        return devices.hold(self.row, actor=self.actor)

    def perform_on_all(self, rows: list[GPUDevice]) -> int:
        return len(devices.hold_all(rows, actor=self.actor))


class Release(Action[GPUDevice]):
    verb, label, permission = "release", "Release", "delete"
    is_dangerous = in_bulk = for_members = True

    def is_offered(self) -> bool:
        return is_own_hold(self.row)

    def effect(self) -> list[str]:
        device = self.row
        what = f"{device.tenant}'s device of {gpus(device.count, device.gpu_class)}"
        if device.type == DeviceType.ON_DEMAND:
            return [f"{what} ends with {device.attachment}. Stop that instead."]
        if device.reservation:
            return [f"{what} is part of the reservation {device.reservation}. Release that instead."]
        if device.occupied:
            return [f"{what} takes no more workloads. It is billed whole until those inside it have ended."]
        if device.attachment and self._outlasts_release():
            return [f"{what} stays, and is billed, until {device.attachment} ends. Then it goes on sale."]
        waiter = [f"{device.attachment} has not started, and won't get it."] if device.attachment else []
        if device.phase in (Phase.PENDING, Phase.LOST):
            return [f"The order for {what} is cancelled.", *waiter]
        return [f"{what} goes on sale, and billing stops. The tenant may not get it back.", *waiter]

    def perform(self, values: Values) -> Outcome:
        devices.release(self.row, actor=self.actor)
        if not GPUDevice.objects.filter(pk=self.row.pk).exists():
            return Outcome("Released.")
        when = f"when {self.row.attachment} ends" if self._outlasts_release() else "with the next pass"
        if self.row.occupied:
            when = "when the workloads inside it have ended"
        return Outcome(under_way=f"It is marked as released, and goes {when}.")

    def _outlasts_release(self) -> bool:
        user = self.row.attachment
        return user is not None and holds.outlasts_release(self.row.as_plain(), user.as_plain())


class ReleaseByForce(Action[GPUDevice]):
    verb, label, permission = "force-release", "Release by force", "delete"
    is_dangerous = True

    def is_offered(self) -> bool:
        return bool(self.row.attachment_id or self.row.occupied) and not self.row.reservation_id

    def effect(self) -> list[str]:
        device, user = self.row, self.row.attachment
        others = user.devices.filter(type=DeviceType.ON_DEMAND).exclude(pk=device.pk) if user else []
        billing = f"Its hold {device.within} stays, and is billed." if device.within else ""
        said = [
            f"Forgets {device.tenant}'s device of {gpus(device.count, device.gpu_class)} now, and stops billing it. "
            "This is only for a workload that can't be seen any more.",
            billing,
            "The devices of the workloads inside it go too. Those aren't stopped." if device.occupied else "",
            f"Its workload's on-demand devices go too: {listed(others)}." if others else "",
            f"{user} is not stopped. If it still runs, the next pass gives it a new device." if user else "",
        ]
        return list(filter(None, said))

    def perform(self, values: Values) -> Outcome:
        devices.release(self.row, actor=self.actor, force=True)
        return Outcome("Released by force.")
