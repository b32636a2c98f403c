"""What can be done to a reservation once it is made."""

from django.db import transaction
from django.db.models import Sum

from controlplane.console import fields, sharing_panels, widgets
from controlplane.console.actions import Action, Edit, Values
from controlplane.console.outcomes import Outcome, deletion
from core.wording import counted, moment
from gpus.allocation import booking_terms, ledger, reservations
from gpus.domain.phases import ReservationPhase
from gpus.domain.wording import gpus
from gpus.models import GPUDevice, Reservation
from tenants import records


def _is_live(reservation: Reservation) -> bool:
    return not (reservation.ended_at or reservation.released_at)


def _was_confirmed(reservation: Reservation) -> bool:
    unconfirmed = (ReservationPhase.PENDING, ReservationPhase.REJECTED)
    return bool(reservation.ends_at) and reservation.phase not in unconfirmed


class _Change(Edit[Reservation]):
    for_members = True

    def is_offered(self) -> bool:
        return _is_live(self.row)

    def perform(self, values: Values) -> Reservation:
        return reservations.update(self.row, values, actor=self.actor, by_hoster=self.viewer.sees_fleet)


class Extend(_Change):
    verb, label = "extend", "Extend"
    asks = ("ends_at",)

    def is_offered(self) -> bool:
        is_self_service = (
            not self.row.negotiated and self.row.gpu_class.reserved_price_per_gpu_hour is not None
        )
        return _is_live(self.row) and bool(self.row.ends_at) and (self.viewer.sees_fleet or is_self_service)

    def effect(self) -> list[str]:
        said = "It keeps its nodes and its price for longer, unless that would break another booking."
        return [said + " An earlier end shortens it." * self.viewer.sees_fleet]

    def fields(self) -> fields.Fields:
        found = super().fields()
        found["ends_at"].required, found["ends_at"].help_text = True, "In UTC."
        return found

    def perform(self, values: Values) -> Reservation:
        with records.rehearsal():
            changed = super().perform(values)
        before, after = booking_terms.cost_of(self.row), booking_terms.cost_of(changed)
        cost = "It is unpriced."
        if before is not None and after is not None:
            cost = f"It then costs {widgets.cost(after)} in all, instead of {widgets.cost(before)}."
        self.confirm(f"It will end at {moment(values['ends_at'])}. {cost}")
        return super().perform(values)


class SetOverflow(_Change):
    verb, label = "overflow", "Set overflow"
    asks = ("overflow",)

    def effect(self) -> list[str]:
        return [f"This applies to the workloads in {self.row.namespace} that have no GPUs yet."]


class Lend(_Change):
    verb, label = "lend", "Set lending"
    asks = ("lend",)

    def is_offered(self) -> bool:
        return _is_live(self.row) or (self.row.lend and not self.row.ended_at)

    def effect(self) -> list[str]:
        return sharing_panels.lending_effect(self.row)


class _End(Action[Reservation]):
    """One service ends them all, so the preview goes by the reservation and not by the button."""

    permission = "delete"
    is_dangerous = True

    def effect(self) -> list[str]:
        row = self.row
        what = f"{row.tenant}'s reservation of {gpus(row.gpus, row.gpu_class)}"
        if _was_confirmed(row) and not self.viewer.sees_fleet:
            return [f"{what} is a commitment, so only the hoster can end or remove it."]
        if row.ended_at:
            return [f"{what} is over, and is removed from the list. Its usage records stay."]
        if row.phase == ReservationPhase.PENDING:
            return [f"The request for {what} is withdrawn. Nothing is billed."]
        if row.phase == ReservationPhase.BOOKED:
            return [f"{what} won't start, and nothing is billed. Its nodes go on sale for that time."]
        inside = GPUDevice.objects.filter(within__reservation=row)
        if not (workloads := inside.values("attachment").distinct().count()):
            return [f"{what} goes on sale, and billing stops. The tenant may not get it back."]
        running = (
            f"{counted(workloads, 'workload')} on {gpus(inside.aggregate(sum=Sum('count'))['sum'] or 0)}"
        )
        if row.ends_at:
            return [
                f"{what} ends within {widgets.span(ledger.clearing().total_seconds())}, and the rest of its "
                "window isn't billed.",
                widgets.notice(
                    f"That stops {running}.", "A disruption budget doesn't hold that back.", "bad"
                ),
            ]
        return [
            f"{what} takes no more workloads, and its idle nodes go on sale.",
            f"It has {running}. Nothing is stopped, and each node is billed whole until its last one ends.",
        ]

    @transaction.atomic
    def perform(self, values: Values) -> Outcome:
        was_over = self.row.ended_at
        reservations.release(self.row, actor=self.actor, by_hoster=self.viewer.sees_fleet)
        if was_over:
            return deletion(self.row, "It is being removed.")
        if Reservation.objects.filter(pk=self.row.pk, ended_at=None).exists():
            return Outcome(under_way="It ends when its workloads have.")
        return Outcome("It has ended.")


class Release(_End):
    verb, label = "release", "Release"
    for_members = True

    def is_offered(self) -> bool:
        return _is_live(self.row) and not _was_confirmed(self.row)


class Cancel(_End):
    verb, label = "cancel", "Cancel reservation"

    def is_offered(self) -> bool:
        return _is_live(self.row) and _was_confirmed(self.row)


class Remove(_End):
    verb, label = "delete", "Remove"
    for_members = True

    def is_offered(self) -> bool:
        return bool(self.row.ended_at) and (self.viewer.sees_fleet or not _was_confirmed(self.row))
