"""Reservations, earmarks and the groups that wait."""

from collections.abc import Iterator

from django.db.models import Count, F, Sum
from prometheus_client import Metric

from controlplane import earmarks
from controlplane.metrics.families import gauge
from controlplane.metrics.per_class import PER_CLASS, per_class
from gpus.domain.phases import Phase, ReservationPhase
from gpus.models import ClassStatus, GPUDevice, Reservation


def collect() -> Iterator[Metric]:
    statuses = list(ClassStatus.objects.select_related("cluster", "gpu_class"))

    counts = (
        (cluster, gpu_class, phase, count)
        for phase in ReservationPhase
        for cluster, gpu_class, count in per_class(
            statuses, Reservation.objects.filter(phase=phase), Count("pk")
        )
    )
    yield gauge("reservations", "Reservations in each phase.", [*PER_CLASS, "phase"], counts)
    at_risk = per_class(statuses, Reservation.objects.filter(at_risk=True), Count("pk"))
    yield gauge("reservations_at_risk", "Reservations that can't be supplied whole.", PER_CLASS, at_risk)
    booked = per_class(
        statuses,
        Reservation.objects.filter(phase=ReservationPhase.BOOKED),
        Sum(F("nodes") * F("gpus_per_node")),
    )
    yield gauge("class_booked_gpus", "GPUs of the bookings that have yet to start.", PER_CLASS, booked)
    kept = earmarks.by_class()
    earmarked = ((s.cluster, s.gpu_class, kept[s.cluster_id, s.gpu_class.name]) for s in statuses)
    yield gauge("class_earmarked_gpus", "Unavailable GPUs that are kept for someone.", PER_CLASS, earmarked)
    members = GPUDevice.objects.filter(phase=Phase.PENDING).exclude(group="")
    groups = per_class(statuses, members, Count("group", distinct=True))
    yield gauge("waiting_groups", "Groups with a member that has no node.", PER_CLASS, groups)
