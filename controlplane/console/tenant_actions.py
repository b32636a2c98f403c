"""Suspending, terminating and resuming a tenant."""

from typing import Any

from django import forms

from controlplane.console import fields
from controlplane.console.actions import Action, Values
from controlplane.console.outcomes import Outcome
from controlplane.console.widgets import Panel, Table, footnote, notice
from core.wording import counted
from gpus.allocation import termination
from gpus.models import GPUDevice
from tenants import family, suspension, tenancy, terminations
from tenants.models import Tenant, Termination
from tenants.models.tenants import LONGEST_REASON, TerminationPhase

MOST_LISTED = 50
HOUR = 3600


def reason_field(help_text: str = "The tenant reads this. Its children don't.") -> forms.Field:
    return forms.CharField(required=False, max_length=LONGEST_REASON, help_text=help_text)


def termination_of(tenant: Tenant) -> Termination | None:
    return getattr(tenant, "termination", None)


def _with_its_children(tenant: Tenant) -> str:
    children = len(family.with_children(tenant.pk)) - 1
    return f"{tenant} and its {counted(children, 'child tenant')}" if children else str(tenant)


def _phase_of(tenant: Tenant) -> str:
    return found.phase if (found := termination_of(tenant)) else ""


class Suspend(Action[Tenant]):
    verb, label, done = "suspend", "Suspend", "Suspended."
    is_dangerous = in_bulk = True

    def is_offered(self) -> bool:
        return not self.row.suspended

    def fields(self) -> fields.Fields:
        return {"reason": reason_field()}

    def effect(self) -> list[str]:
        devices = GPUDevice.objects.filter(tenant__in=family.with_children(self.row.pk), within=None)
        return [
            f"New orders and starts are refused for {_with_its_children(self.row)}. Running work goes on, "
            f"and so does billing for {counted(devices.count(), 'device')}."
        ]

    def stakes(self) -> None:
        """It stops no device, and a busy tenant must be suspended at the first try."""

    def perform(self, values: Values) -> Tenant:
        return tenancy.suspend(self.row, actor=self.actor, reason=values.get("reason", ""))


class Resume(Action[Tenant]):
    verb, label, done = "resume", "Resume", "Resumed."

    def is_offered(self) -> bool:
        return self.row.suspended

    def effect(self) -> list[str]:
        said = ["Its orders and starts work again, unless a parent is suspended too."]
        if (phase := _phase_of(self.row)) == TerminationPhase.SCHEDULED:
            said.append("Its termination is called off.")
        elif phase:
            said.append(
                "What its termination has stopped or released stays so, until it starts or orders again."
            )
        return said

    def perform(self, values: Values) -> Outcome:
        tenancy.update_tenant(self.row, {"suspended": False}, actor=self.actor)
        left = suspension.left_after_a_resume(self.row)
        return Outcome("" if left else self.done, left_behind=left)


class Terminate(Action[Tenant]):
    verb, label = "terminate", "Terminate"
    is_dangerous = True

    @property
    def _scheduled(self) -> Termination | None:
        return termination_of(self.row) if _phase_of(self.row) == TerminationPhase.SCHEDULED else None

    def is_offered(self) -> bool:
        return _phase_of(self.row) in ("", TerminationPhase.SCHEDULED)

    def fields(self) -> fields.Fields:
        grace = forms.FloatField(
            label="Grace (hours)",
            required=not self._scheduled,
            min_value=0,
            max_value=terminations.LONGEST_GRACE_SECONDS // HOUR,
            help_text="From now. Until it is over, its work goes on and you can call this off.",
        )
        return {"grace_hours": grace, "reason": reason_field()}

    def initial(self) -> Values:
        grace = None if self._scheduled else terminations.USUAL_GRACE_SECONDS // HOUR
        return {"grace_hours": grace, "reason": self.row.suspension_reason}

    def effect(self) -> list[Any]:
        effects = termination.effects_on(self.row)
        kept = "Leave the grace empty to keep that time."
        return [
            *(
                [notice("It is scheduled already.", f"{found.message} {kept}")]
                if (found := self._scheduled)
                else []
            ),
            *(notice("", each) for each in effects.warnings),
            f"This suspends {_with_its_children(self.row)} now. After the grace, all their GPUs are taken "
            "back, commitments included.",
            _listing("Stopped", effects.stops),
            _listing("Released", effects.releases),
            Panel("Left as it is", footnote(" ".join(effects.stays))),
        ]

    def stakes(self) -> None:
        """It takes whatever is there when the grace is over, and a busy tenant's pods change by the second."""

    def perform(self, values: Values) -> Outcome:
        grace = None if values["grace_hours"] is None else round(values["grace_hours"] * HOUR)
        terminations.terminate(self.row, actor=self.actor, grace_seconds=grace, reason=values["reason"])
        return Outcome(under_way="It is suspended, and its GPUs are taken back once the grace is over.")


class CallOff(Action[Tenant]):
    verb, label, done = "call_off", "Call off termination", "Called off. It stays suspended."

    def is_offered(self) -> bool:
        return _phase_of(self.row) == TerminationPhase.SCHEDULED

    def effect(self) -> list[str]:
        return ["Nothing is stopped or released. It stays suspended until you resume it."]

    def perform(self, values: Values) -> Tenant:
        return terminations.call_off(self.row, actor=self.actor)


def _listing(title: str, items: list[termination.Item]) -> Panel:
    table = Table(["Tenant", "Cluster", "Kind", "Name"], items[:MOST_LISTED], "Nothing, as things stand.")
    more = footnote(f"And {len(items) - MOST_LISTED} more.") if items[MOST_LISTED:] else ""
    return Panel(title, table, footer=more)
