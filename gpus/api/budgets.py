from functools import partial
from typing import Any

from django.conf import settings
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.allocation import budgets
from gpus.api.amounts import InMinorUnits
from gpus.billing import spending
from gpus.models import Budget
from tenants.api.schema import DRY_RUN, IDEMPOTENCY_KEY
from tenants.api.serializers import Moment, Reference, RowSerializer, Strict
from tenants.api.views import Managed
from tenants.models import Tenant


class BudgetSerializer(RowSerializer):
    tenant = Reference(queryset=Tenant.objects.all(), required=False)
    amount = InMinorUnits(min_value=0)
    currency = serializers.SerializerMethodField()
    spent = InMinorUnits(
        source="standing.spent", read_only=True, help_text="In its period, by the tenant and its children."
    )
    committed = InMinorUnits(
        source="standing.committed", read_only=True, help_text="What commitments will yet cost in its period."
    )
    remaining = InMinorUnits(
        source="standing.left", read_only=True, help_text="The amount less those two, and at least 0."
    )
    exceeded = serializers.BooleanField(source="standing.is_spent", read_only=True)
    runs_out_at = Moment(
        source="standing.runs_out_at",
        read_only=True,
        allow_null=True,
        help_text="If what runs now goes on. Null if it lasts its period, or is exceeded.",
    )

    class Meta:
        model = Budget
        fields = [
            *("id", "tenant", "amount", "currency", "period", "action", "thresholds", "set_by_tenant"),
            *("spent", "committed", "remaining", "exceeded", "runs_out_at", "created_at"),
        ]

    @property
    def _who(self) -> dict[str, Any]:
        # A file has no way to warn or to ask, so it may not stop anything.
        return {
            "actor": self.caller.actor,
            "by_hoster": self.caller.sees_fleet,
            "may_stop": "view" in self.context,
        }

    def create(self, values: dict[str, Any]) -> Budget:
        return budgets.create(self.pop_tenant(values), **values, **self._who)

    def update(self, budget: Budget, values: dict[str, Any]) -> Budget:
        return budgets.update(budget, values, **self._who)

    def get_currency(self, budget: Budget) -> str:
        return settings.GPUPLANE_CURRENCY

    def to_representation(self, budget: Any) -> Any:
        if "spent" in self.fields and not hasattr(budget, "standing"):
            # Worked out once for the whole list.
            spending.attach_standings(self.listed_with(budget), timezone.now())
        return super().to_representation(budget)


class TopUpSerializer(Strict):
    amount = InMinorUnits(help_text="What is added to the budget's amount.")


@extend_schema_view(
    update=extend_schema(parameters=[DRY_RUN]), partial_update=extend_schema(parameters=[DRY_RUN])
)
class Budgets(Managed):
    """Caps on what a tenant and its children spend. A tenant's owners can set limits of their own."""

    queryset = Budget.objects.select_related("tenant")
    serializer_class = BudgetSerializer
    tenants_may = "write"
    filters = {
        "tenant": "tenant__name",
        "period": "period",
        "action": "action",
        "set_by_tenant": "set_by_tenant",
    }

    dry_runs = ("create", "update", "partial_update")

    def update(self, request: Request, *args: Any, **options: Any) -> Response:
        update = partial(super().update, request, *args, **options)
        return self.rehearsed(lambda: update().data) if self.flag("dry_run") else update()

    def warnings_about(self, created: Budget) -> list[str]:
        return budgets.warnings_for(created)

    def perform_update(self, serializer: Any) -> None:
        self.warnings += budgets.warnings_for(serializer.save())

    def perform_destroy(self, budget: Budget) -> None:
        budgets.delete(budget, actor=self.caller.actor, by_hoster=self.caller.sees_fleet)

    @extend_schema(request=TopUpSerializer, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True, url_path="top-up")
    def top_up(self, request: Request, id: str) -> Response:
        """Add to its amount. What waited for it goes ahead at once."""
        budget, amount = self.get_object(), self.parsed(TopUpSerializer)["amount"]

        def write() -> dict[str, Any]:
            raised = budgets.top_up(budget, amount, actor=self.caller.actor, by_hoster=self.caller.sees_fleet)
            self.warnings += budgets.warnings_for(raised)
            return self.shown(raised).data

        return self.once(write)
