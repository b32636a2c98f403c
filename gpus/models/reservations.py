"""Several nodes' GPUs for one namespace, all or nothing, perhaps for a window of time."""

from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from core.fields import name_field, validate_name
from gpus.domain import ledger_rows
from gpus.domain.phases import ReservationPhase
from gpus.models.catalogue import GPUClass
from gpus.models.fields import GPU_COUNT, choices, lend_field, price_field
from gpus.models.ledger import LedgerRow, as_record
from tenants.models import Tenant

MAX_NODES = 1024


def protect_until_over(collector: Any, field: Any, rows: Any, using: str) -> None:
    if live := rows.filter(ended_at=None):
        models.PROTECT(collector, field, live, using)
    models.CASCADE(collector, field, rows, using)


class Reservation(LedgerRow):
    """With `ends_at` it is a commitment. While it runs, it owns a shared hold on each of its nodes."""

    tenant = models.ForeignKey(Tenant, protect_until_over, related_name="reservations")
    gpu_class = models.ForeignKey(
        GPUClass, protect_until_over, verbose_name="GPU class", related_name="reservations"
    )
    name = name_field()
    namespace = models.CharField(
        max_length=63, validators=[validate_name], help_text="Its workloads run inside the reservation."
    )
    nodes = models.PositiveIntegerField(validators=[MinValueValidator(1), MaxValueValidator(MAX_NODES)])
    gpus_per_node = models.PositiveIntegerField("GPUs per node", validators=GPU_COUNT)
    same_fabric = models.BooleanField(default=False, help_text="All its nodes are on one fast network.")
    overflow = models.BooleanField(
        default=True, help_text="A workload that finds no room inside goes on demand. Otherwise it waits."
    )
    lend = lend_field()
    starts_at = models.DateTimeField(null=True, blank=True, help_text="Now, if left out.")
    ends_at = models.DateTimeField(
        null=True, blank=True, help_text="Makes it a commitment, billed whether it is used or not."
    )
    price_per_gpu_hour = price_field(
        verbose_name="price per GPU-hour",
        null=True,
        blank=True,
        help_text="A commitment's, fixed when booked.",
    )
    # A hoster named its price, so only a hoster can extend it.
    negotiated = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    phase = models.CharField(
        max_length=8, choices=choices(ReservationPhase), default="Pending", editable=False
    )
    reason = models.CharField(max_length=40, blank=True, editable=False)
    message = models.TextField(blank=True, editable=False)
    at_risk = models.BooleanField(
        default=False, editable=False, help_text="As things stand, it can't be supplied whole."
    )
    earliest_start = models.DateTimeField(
        null=True, editable=False, help_text="When a Rejected one of this size and length could have started."
    )
    # The value of its class's fabric label, if it must stay on one.
    fabric = models.CharField(max_length=63, blank=True, editable=False)
    # While it is Booked: its nodes, and those of them that can't supply it and have no replacement.
    booked_nodes = models.JSONField(default=list, editable=False)
    failing_nodes = models.JSONField(default=list, editable=False)
    # It starts so soon that spot work must leave its nodes now.
    imminent = models.BooleanField(default=False, db_default=False, editable=False)
    # When its tenant was last told that it ends soon.
    warned_at = models.DateTimeField(null=True, editable=False)
    released_at = models.DateTimeField(null=True, editable=False)
    ended_at = models.DateTimeField(null=True, editable=False, help_text="When it ended or was rejected.")

    class Meta:
        indexes = [models.Index(fields=["cluster", "ended_at"])]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "name"], condition=Q(ended_at=None), name="one_live_reservation_per_name"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    def as_plain(self) -> ledger_rows.Reservation:
        return as_record(self, ledger_rows.Reservation)
