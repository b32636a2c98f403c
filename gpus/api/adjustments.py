from typing import Any

from django_filters import BooleanFilter, UUIDFilter
from rest_framework import serializers

from gpus.api.amounts import InMinorUnits
from gpus.api.usage import INTERVAL_FILTERS
from gpus.billing import adjustments
from gpus.models import Adjustment
from tenants.api.serializers import Reference, RowSerializer
from tenants.api.views import Creatable, Deletable, Readable
from tenants.models import Tenant


class PayerName(Reference):
    """It is written as a reference, and read as the name that was copied."""

    def get_attribute(self, instance: Any) -> Any:
        return Tenant(name=instance.tenant_name)


class AdjustmentSerializer(RowSerializer):
    tenant = PayerName(queryset=Tenant.objects.all(), required=False)
    tenant_id = serializers.UUIDField(required=False, help_text="In place of `tenant`, for a deleted one.")
    currency = serializers.CharField(required=False, max_length=3, help_text="Today's, if left out.")
    amount = InMinorUnits(help_text="Negative is a credit.")
    statement = serializers.UUIDField(
        source="statement_id", read_only=True, allow_null=True, help_text="Null until a month is closed."
    )
    incident = serializers.UUIDField(source="incident_id", read_only=True, allow_null=True)

    class Meta:
        model = Adjustment
        fields = [
            *("id", "tenant", "tenant_id", "amount", "currency", "description", "month", "incident"),
            *("statement", "created_at"),
        ]

    def create(self, values: dict[str, Any]) -> Adjustment:
        payer = adjustments.payer(values.pop("tenant", None), values.pop("tenant_id", None))
        return adjustments.create(payer, **values, actor=self.caller.actor)


class Adjustments(Readable, Creatable, Deletable):
    """Charges and credits. Each goes on its tenant's next statement, and can be deleted until then."""

    queryset = Adjustment.objects.all()
    serializer_class = AdjustmentSerializer
    tenants_may = "read"
    tenant_field = "tenant_id"
    filters = {
        "tenant": INTERVAL_FILTERS["tenant"],
        "tenant_id": UUIDFilter("tenant_id"),
        "statement": UUIDFilter("statement"),
        "incident": UUIDFilter("incident_id"),
        "pending": BooleanFilter("statement", "isnull"),
    }

    def perform_destroy(self, adjustment: Adjustment) -> None:
        adjustments.delete(adjustment, actor=self.caller.actor)
