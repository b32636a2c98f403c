"""What is on offer, to whom and at what price."""

from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeVar
from uuid import UUID

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from clusters import validation
from clusters.objects import quantities
from core.compiled_queries import compiled
from core.fields import Identified, name_field
from gpus.domain import cards
from gpus.domain.dra_source import DraSource
from gpus.domain.offers import Offer, Offers
from gpus.domain.phases import ClassMode
from gpus.models.fields import AT_MOST_INT32, GPU_COUNT, choices, price_field, share_field
from tenants import family

Row = TypeVar("Row", bound=models.Model)


class GPUClassQuerySet(models.QuerySet["GPUClass"]):
    """The lists are read in Python: classes are few, and SQLite can't look inside JSON as PostgreSQL does."""

    def offered_to(self, tenant_ids: Collection[UUID]) -> "GPUClassQuerySet":
        """The catalogue of these tenants: what any of them may order."""
        return self.exclude(pk__in=_hidden_from(tenant_ids))

    def known_to(self, tenant_ids: Collection[UUID]) -> "GPUClassQuerySet":
        """The classes whose names these tenants may read: their catalogue, and those that they still use."""
        if not (hidden := _hidden_from(tenant_ids)):
            return self.all()
        candidates = GPUClass.objects.filter(pk__in=hidden).order_by().values_list("pk", flat=True).distinct()
        for users in ("devices", "worker_pools", "reservations", "vms"):
            hidden -= set(candidates.filter(**{f"{users}__tenant__in": tenant_ids}))
        return self.exclude(pk__in=hidden)

    def fractions(self, by: str = "pk") -> dict[Any, Fraction]:
        """Of the classes whose units are parts of cards."""
        parts = self.exclude(gpu_fraction=1).order_by().values_list(by, "gpu_fraction")
        return {key: cards.fraction_of(stored) for key, stored in parts}

    def narrow(self, rows: models.QuerySet[Row], tenant_ids: Collection[UUID]) -> models.QuerySet[Row]:
        """Those of the quotas or prices that name no class hidden from these tenants."""
        return rows.filter(Q(gpu_class=None) | Q(gpu_class__in=self.known_to(tenant_ids)))


def _hidden_from(tenant_ids: Collection[UUID]) -> set[UUID]:
    audiences = _audiences([each.offer for each in GPUClass.objects.filter(tenant_ids__isnull=False)])
    return {class_id for class_id, audience in audiences.items() if audience.isdisjoint(tenant_ids)}


def _audiences(offers: Collection[Offer]) -> dict[UUID, set[UUID]]:
    listed = {offer.id: offer.tenant_ids for offer in offers if offer.tenant_ids is not None}
    children = family.children_by_parent() if listed else {}
    return {class_id: family.subtree(tenant_ids, children) for class_id, tenant_ids in listed.items()}


def _ids(stored: list[str] | None) -> frozenset[UUID] | None:
    return None if stored is None else frozenset(map(UUID, stored))


class GPUClass(Identified):
    """A kind of GPU that tenants can order. It has a `ClassStatus` for each cluster that it is in."""

    name = name_field(unique=True)
    vendor = models.CharField(max_length=100)
    model = models.CharField(max_length=100)
    mode = models.CharField(
        max_length=11,
        choices=choices(ClassMode),
        help_text="Passthrough and vGPU serve VMs. Container serves pods.",
    )
    resource_name = models.CharField(
        max_length=253,
        blank=True,
        validators=[validation.validate_resource_name],
        help_text="As the device plugin advertises it, such as nvidia.com/gpu. Empty for a DRA class.",
    )
    dra = models.JSONField(
        "DRA",
        default=dict,
        db_default={},
        blank=True,
        validators=[validation.validate_dra],
        help_text="In place of a resource name: a device_class, its driver, and any attributes that devices must have.",
    )
    gpu_fraction = models.DecimalField(
        "part of a card",
        max_digits=cards.PLACES + 1,
        decimal_places=cards.PLACES,
        default=Decimal(1),
        db_default=Decimal(1),
        blank=True,
        validators=[MinValueValidator(Decimal(1) / cards.MOST_PARTS), MaxValueValidator(Decimal(1))],
        help_text="What one GPU of this class counts as in fleet totals and in quotas for all classes.",
    )
    profile = models.CharField(max_length=100, blank=True)
    memory_mib = models.PositiveIntegerField(
        "memory (MiB)", null=True, blank=True, validators=[AT_MOST_INT32]
    )
    node_selector = models.JSONField(default=dict, blank=True, validators=[validation.validate_labels])
    tolerations = models.JSONField(default=list, blank=True, validators=[validation.validate_tolerations])
    max_count = models.PositiveIntegerField(
        null=True, blank=True, validators=GPU_COUNT, help_text="For one workload. A vGPU class defaults to 1."
    )
    cpu_per_gpu = models.CharField(
        "CPU per GPU",
        max_length=20,
        blank=True,
        validators=[validation.validate_quantity],
        help_text="What an idle hold sets aside, such as 8 or 500m.",
    )
    memory_per_gpu = models.CharField(
        "memory per GPU",
        max_length=20,
        blank=True,
        validators=[validation.validate_quantity],
        help_text="What an idle hold sets aside, such as 64Gi.",
    )
    max_cpu_per_gpu = models.CharField(
        "most CPU per GPU",
        max_length=20,
        blank=True,
        db_default="",
        default="",
        validators=[validation.validate_quantity],
        help_text="The most that a workload may ask for with each GPU. Empty is no cap.",
    )
    max_memory_per_gpu = models.CharField(
        "most memory per GPU",
        max_length=20,
        blank=True,
        db_default="",
        default="",
        validators=[validation.validate_quantity],
        help_text="The most that a workload may ask for with each GPU. Empty is no cap.",
    )
    price_per_gpu_hour = price_field(
        verbose_name="price per GPU-hour", null=True, blank=True, help_text="Empty is unpriced, not free."
    )
    reserved_price_per_gpu_hour = price_field(
        verbose_name="reserved price per GPU-hour",
        null=True,
        blank=True,
        help_text="For reservations with dates. Without it, only a hoster can book one.",
    )
    spot_price_per_gpu_hour = price_field(
        verbose_name="spot price per GPU-hour",
        null=True,
        blank=True,
        help_text="For work that may be reclaimed. Without it no spot is sold, and any that runs is reclaimed.",
    )
    lender_share = share_field(
        default=Decimal(0),
        db_default=Decimal(0),
        blank=True,
        help_text="From 0 to 1: the part of the spot price that a lent hold earns, as a credit.",
    )
    fabric_label = models.CharField(
        max_length=317,
        blank=True,
        db_default="",
        default="",
        validators=[validation.validate_label_key],
        help_text="The node label whose equal values mean one fast network. Tenants never see it.",
    )
    # Where and to whom it is offered. Null is all, so a list that loses its last entry opens nothing.
    # They are columns, not relations, because admission reads every class for every GPU pod.
    cluster_ids = models.JSONField(null=True, editable=False)
    tenant_ids = models.JSONField(null=True, editable=False)
    # When it took its resource name. Of two classes that conflict, the earlier wins.
    claimed_at = models.DateTimeField(default=timezone.now, editable=False)
    deleted_at = models.DateTimeField(null=True, editable=False)

    objects = GPUClassQuerySet.as_manager()

    class Meta:
        ordering = ["name"]
        verbose_name = "GPU class"
        verbose_name_plural = "GPU classes"

    def __str__(self) -> str:
        return self.name

    @property
    def fraction(self) -> Fraction:
        return cards.fraction_of(self.gpu_fraction)

    @property
    def part_of_card(self) -> str:
        """In words. Empty for a whole card."""
        return "" if self.fraction == 1 else f"{cards.written(self.gpu_fraction)} of a card"

    @property
    def offer(self) -> Offer:
        """The class as plain data, for the pure rules."""
        dra = DraSource(**self.dra) if self.dra else None
        return Offer(
            id=self.pk,
            name=self.name,
            resource=dra.resource if dra else self.resource_name,
            dra=dra,
            fraction=self.fraction,
            mode=self.mode,
            node_selector=self.node_selector,
            tolerations=tuple(self.tolerations),
            max_count=self.max_count,
            cpu_per_gpu=quantities.amount(quantities.CPU, self.cpu_per_gpu or 0),
            memory_per_gpu=quantities.amount(quantities.MEMORY, self.memory_per_gpu or 0),
            max_cpu_per_gpu=quantities.amount(quantities.CPU, self.max_cpu_per_gpu or 0),
            max_memory_per_gpu=quantities.amount(quantities.MEMORY, self.max_memory_per_gpu or 0),
            price=self.price_per_gpu_hour,
            deleted=self.deleted_at is not None,
            cluster_ids=_ids(self.cluster_ids),
            tenant_ids=_ids(self.tenant_ids),
            fabric_label=self.fabric_label,
            spot_price=self.spot_price_per_gpu_hour,
        )

    @staticmethod
    def offers(cluster_id: UUID | None = None) -> Offers:
        """Every class, as it stands in that cluster. One that left it keeps its nodes until its last device goes."""
        offers = [gpu_class.offer for gpu_class in _oldest_first()]
        if absent := {offer.id for offer in offers if cluster_id and not offer.is_offered_in(cluster_id)}:
            for users in (
                Q(devices__cluster=cluster_id),
                Q(reservations__cluster=cluster_id, reservations__ended_at=None),
            ):
                lingering = GPUClass.objects.filter(users, pk__in=absent)
                absent -= set(lingering.order_by().values_list("pk", flat=True).distinct())
            offers = [replace(offer, absent=True) if offer.id in absent else offer for offer in offers]
        return Offers(offers, cluster_id, _audiences(offers))

    def is_known_to(self, tenant_id: UUID) -> bool:
        return self.tenant_ids is None or GPUClass.objects.known_to([tenant_id]).filter(pk=self.pk).exists()


@compiled
def _oldest_first() -> models.QuerySet[GPUClass]:
    return GPUClass.objects.order_by("claimed_at", "pk")
