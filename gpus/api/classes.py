from decimal import Decimal
from typing import Any

from django.db.models import Prefetch
from drf_spectacular.utils import extend_schema_field, inline_serializer
from rest_framework import serializers

from clusters.validation import validate_dra, validate_quantity
from core import money
from gpus.domain import cards
from gpus.domain.reasons import Condition
from gpus.inventory import audiences, availability, class_checks, classes, spot_terms
from gpus.models import ClassStatus, GPUClass
from tenants.api.serializers import Money, Reference, RowSerializer
from tenants.api.views import ByName, Managed

MOST_LISTED = 1000


class Quantity(serializers.CharField):
    """A Kubernetes quantity, or null."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            max_length=20, required=False, allow_null=True, validators=[validate_quantity], **options
        )

    def run_validation(self, data: Any = serializers.empty) -> str:
        return super().run_validation(data or None if isinstance(data, str) else data) or ""

    def to_representation(self, value: str) -> Any:
        return value or None


class PartOfCard(serializers.CharField):
    """Takes a decimal or a fraction, and gives a decimal."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, allow_blank=True, **options)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        text = super().run_validation(data)
        try:
            return cards.parse(text)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None

    def to_representation(self, value: Any) -> str:
        return money.exact(Decimal(value))


@extend_schema_field(
    inline_serializer(
        "DraSource",
        {
            "device_class": serializers.CharField(),
            "driver": serializers.CharField(),
            "attributes": serializers.DictField(child=serializers.CharField(), required=False),
        },
    )
)
class Dra(serializers.JSONField):
    """Null for a class whose GPUs come from a device plugin."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, allow_null=True, validators=[validate_dra], **options)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(None if data == {} else data) or {}

    def to_representation(self, value: Any) -> Any:
        return value or None


class Audience(serializers.ListField):
    """One of a class's lists, by name. Null is all."""

    def __init__(self, name: str, help_text: str) -> None:
        self.listed = audiences.LISTS[name]
        entry = Reference(queryset=self.listed.model.objects.all())
        super().__init__(
            child=entry, required=False, allow_null=True, max_length=MOST_LISTED, help_text=help_text
        )

    def get_attribute(self, instance: Any) -> list[str] | None:
        if (ids := getattr(instance, self.listed.column)) is None:
            return None
        # Read once for all the classes of an answer.
        if (key := f"names of {self.field_name}") not in self.context:
            rows = self.listed.model.objects.values_list("pk", "name")
            self.context[key] = {str(pk): name for pk, name in rows}
        return sorted(filter(None, map(self.context[key].get, ids)))

    def to_representation(self, names: Any) -> list[str]:
        return list(names)


class ConditionSerializer(serializers.Serializer[Any]):
    type = serializers.ChoiceField([condition.value for condition in Condition])
    message = serializers.CharField()


class AvailabilitySerializer(RowSerializer):
    can_start = serializers.SerializerMethodField(
        help_text="How many you could start now, your quotas considered."
    )
    spot_free = serializers.IntegerField(
        source="spot_startable", help_text="What more spot work could start on."
    )
    spot_max_free_per_node = serializers.IntegerField(source="spot_max_per_node")
    can_start_spot = serializers.SerializerMethodField(
        help_text="How many you could start now as spot, your quotas considered."
    )
    conditions = ConditionSerializer(many=True)

    class Meta:
        model = ClassStatus
        hoster_fields = [
            "allocatable",
            "in_use",
            "held_idle",
            "used_by_others",
            "unavailable",
            "unhealthy",
            "spot",
            "lent",
            "exclusions",
        ]
        fields = [
            *("cluster", "free", "max_free_per_node", "can_start"),
            *("spot_free", "spot_max_free_per_node", "can_start_spot", "conditions", *hoster_fields),
        ]

    def get_can_start(self, status: ClassStatus) -> int:
        return availability.can_start(status.gpu_class, status, self.context.get("terms"))

    def get_can_start_spot(self, status: ClassStatus) -> int:
        return availability.can_start(status.gpu_class, status, self.context.get("terms"), spot=True)


class Availabilities(serializers.ListSerializer[Any]):
    """A hoster also sees a cluster where the class is no longer offered, until its last device there goes."""

    def get_attribute(self, instance: Any) -> list[ClassStatus]:
        offer, is_hoster = instance.offer, not self.context.get("terms")
        return [s for s in instance.statuses.all() if is_hoster or offer.is_offered_in(s.cluster_id)]


class GPUClassSerializer(RowSerializer):
    dra = Dra(help_text="In place of resource_name, for GPUs that come from a DRA driver.")
    gpu_fraction = PartOfCard(
        help_text="What part of a card one GPU of this class is, such as 0.25 or 1/7. It defaults to 1. "
        "Fleet totals and quotas for all classes count cards."
    )
    cpu_per_gpu = Quantity(help_text="What an idle hold sets aside, such as 8 or 500m.")
    memory_per_gpu = Quantity(help_text="What an idle hold sets aside, such as 64Gi.")
    max_cpu_per_gpu = Quantity(help_text="The most CPU that a workload may ask for with each GPU.")
    max_memory_per_gpu = Quantity(help_text="The most memory that a workload may ask for with each GPU.")
    clusters = Audience("clusters", "Where it is offered. Null is everywhere, and an empty list nowhere.")
    tenants = Audience(
        "tenants", "Who sees it, with their children. Null is everyone, and an empty list nobody."
    )
    availability = Availabilities(child=AvailabilitySerializer(), read_only=True)
    your_price_per_gpu_hour = serializers.SerializerMethodField(
        help_text="The tenant's own price, or the class's."
    )

    class Meta:
        model = GPUClass
        # Optional in a request, since `dra` can stand in its place.
        always_shown = ["resource_name"]
        # A selector can name nodes.
        hoster_fields = ["node_selector", "fabric_label", "clusters", "tenants"]
        fields = [
            *("name", "vendor", "model", "mode", "resource_name", "dra", "profile", "gpu_fraction"),
            *("memory_mib", "node_selector"),
            *("tolerations", "max_count", "cpu_per_gpu", "memory_per_gpu", "max_cpu_per_gpu"),
            *("max_memory_per_gpu", "clusters", "tenants", "price_per_gpu_hour", "your_price_per_gpu_hour"),
            *("reserved_price_per_gpu_hour", "spot_price_per_gpu_hour", "lender_share", "fabric_label"),
            *("deleted_at", "availability"),
        ]

    def create(self, values: dict[str, Any]) -> GPUClass:
        return classes.create(**values, actor=self.caller.actor)

    def update(self, gpu_class: GPUClass, values: dict[str, Any]) -> GPUClass:
        return classes.update(gpu_class, values, actor=self.caller.actor)

    @extend_schema_field(Money(14, 6, allow_null=True))
    def get_your_price_per_gpu_hour(self, gpu_class: GPUClass) -> str | None:
        terms = self.context.get("terms")
        price = (terms.prices.get(gpu_class.pk, gpu_class) if terms else gpu_class).price_per_gpu_hour
        return None if price is None else money.exact(price)


class GPUClasses(ByName, Managed):
    """The catalogue. A deleted class takes no new orders, and stays until its last device goes."""

    queryset = GPUClass.objects.all()
    serializer_class = GPUClassSerializer
    tenants_may = "read"
    tenant_field = None
    filters = {field: field for field in ("name", "vendor", "model", "mode", "resource_name")}

    def get_queryset(self) -> Any:
        tenant = getattr(self.caller, "tenant", None)
        statuses = ClassStatus.objects.select_related("cluster").order_by("cluster__name")
        rows = super().get_queryset().prefetch_related(Prefetch("statuses", statuses))
        return rows.offered_to([tenant.pk]) if tenant else rows

    def warnings_about(self, created: GPUClass) -> list[str]:
        return audiences.warnings_for(created) + class_checks.warnings_about_source(created)

    def perform_update(self, serializer: Any) -> None:
        self.warnings += spot_terms.warnings_before(serializer.instance, serializer.validated_data)
        gpu_class = serializer.save()
        if serializer.validated_data.keys() & audiences.LISTS.keys():
            self.warnings += audiences.warnings_for(gpu_class)
        if "dra" in serializer.validated_data:
            self.warnings += class_checks.warnings_about_source(gpu_class)

    def get_serializer_context(self) -> dict[str, Any]:
        tenant = getattr(self.request.auth, "tenant", None) if self.request else None
        return super().get_serializer_context() | {
            "terms": availability.TenantTerms.of(tenant) if tenant else None
        }

    def perform_destroy(self, gpu_class: GPUClass) -> None:
        classes.delete(gpu_class, actor=self.caller.actor)
