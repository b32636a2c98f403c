import math
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core import money
from gpus.allocation import quotas
from gpus.domain import cards
from gpus.models import GPUClass, Quota
from tenants.api.serializers import Money, RowSerializer
from tenants.api.views import Managed


class QuotaSerializer(RowSerializer):
    used = serializers.SerializerMethodField(help_text="By the tenant and all its children. Rounded up.")
    used_exactly = serializers.SerializerMethodField(
        help_text="To six places. A quota for all classes counts cards, and a GPU may be a part of one."
    )
    booked = serializers.SerializerMethodField(
        help_text="How many more it will be at the most, as bookings start. Rounded up."
    )
    remaining = serializers.SerializerMethodField(help_text="For what has no firm end. Rounded down.")

    class Meta:
        model = Quota
        fields = ["id", "tenant", "gpu_class", "limit", "used", "used_exactly", "booked", "remaining"]

    def create(self, values: dict[str, Any]) -> Quota:
        values.setdefault("gpu_class", None)
        return quotas.create_quota(**values, actor=self.caller.actor)

    def update(self, quota: Quota, values: dict[str, Any]) -> Quota:
        return quotas.update_quota(quota, values, actor=self.caller.actor)

    def get_used(self, quota: Quota) -> int:
        return math.ceil(self._standing(quota).used)

    @extend_schema_field(Money(None, cards.PLACES))
    def get_used_exactly(self, quota: Quota) -> str:
        return money.exact(cards.as_stored(self._standing(quota).used))

    def get_booked(self, quota: Quota) -> int:
        return math.ceil(self._standing(quota).booked)

    def get_remaining(self, quota: Quota) -> int:
        return math.floor(self._standing(quota).remaining)

    def _standing(self, quota: Quota) -> quotas.Standing:
        return self.worked_out(
            "standings", quota, lambda rows: {each.quota.pk: each for each in quotas.standings(rows)}
        )


class Quotas(Managed):
    """Caps on a tenant's GPUs, in one class or, counted in cards, in all. Lowering one evicts nothing."""

    queryset = Quota.objects.select_related("tenant", "gpu_class")
    serializer_class = QuotaSerializer
    tenants_may = "read"
    filters = {"tenant": "tenant__name", "gpu_class": "gpu_class__name"}

    def get_queryset(self) -> Any:
        rows, tenant = super().get_queryset(), getattr(self.caller, "tenant", None)
        return GPUClass.objects.narrow(rows, [tenant.pk]) if tenant else rows
