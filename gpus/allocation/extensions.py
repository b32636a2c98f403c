"""Nothing may come to last longer if that breaks a booking."""

from collections.abc import Collection, Sequence
from uuid import UUID

from django.utils import timezone

from clusters.models import Cluster
from core.errors import Conflict
from core.wording import moment
from gpus.allocation import ledger, loading
from gpus.domain.ledger_rows import Record
from gpus.domain.phases import ReservationPhase
from gpus.models import Reservation
from gpus.planner.placing import timetable


def booked_on(cluster_id: UUID, nodes: Collection[str]) -> list[Reservation]:
    booked = Reservation.objects.filter(cluster=cluster_id, phase=ReservationPhase.BOOKED)
    return [each for each in booked.select_related("tenant") if not set(nodes).isdisjoint(each.booked_nodes)]


def refuse_if_booked(
    edit: ledger.Edit, cluster: Cluster, nodes: Collection[str], longer: Sequence[Record], attr: str
) -> None:
    """`longer` are the rows on those nodes as they would be. Call it before they are written."""
    extended = {row.id for row in longer}
    if not (others := [each.pk for each in booked_on(cluster.pk, nodes) if each.pk not in extended]):
        return
    if since := timetable.first_broken(loading.load_rooms(cluster), longer, timezone.now()):
        message = f"Its GPUs are not free from {moment(since)}, so it can't last beyond that."
        raise Conflict("no_room", message, attr)
    # A pass that is deciding on these nodes must look again.
    edit.touch(Reservation, others)
