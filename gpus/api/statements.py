from typing import Any
from uuid import UUID

from django.http import StreamingHttpResponse
from django.utils import timezone
from django_filters import CharFilter, UUIDFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.api.amounts import Amount, MonthField, month_filter
from gpus.api.usage import INTERVAL_FILTERS, AnyAccept, exact
from gpus.billing import closing, statement_exports
from gpus.domain.months import Month
from gpus.domain.statement_lines import LineType
from gpus.models import FormerTenant, Statement
from tenants.api.schema import DRY_RUN, IDEMPOTENCY_KEY
from tenants.api.serializers import Choice, Money, RowSerializer, Strict
from tenants.api.views import DRY_RUN_HEADERS, Readable


class LineSerializer(serializers.Serializer[Any]):
    type = serializers.ChoiceField(list(LineType))
    description = serializers.CharField()
    gpu_class = serializers.CharField(source="rate.gpu_class", allow_null=True)
    kind = serializers.CharField(source="rate.kind", allow_null=True)
    gpu_hours = exact(allow_null=True)
    price_per_gpu_hour = Money(source="rate.price", allow_null=True)
    amount = Amount(allow_null=True, help_text="Negative is in the tenant's favour. Null is unpriced.")
    corrects = serializers.CharField(allow_null=True, help_text="The closed month that it is for.")
    adjustment_id = serializers.UUIDField(allow_null=True)


class StatementSerializer(RowSerializer):
    id = serializers.SerializerMethodField(help_text="Null in a preview or a dry run.")
    tenant = serializers.CharField(source="tenant_name")
    lines = LineSerializer(many=True)
    total = Amount(help_text="The sum of the lines' amounts.")

    class Meta:
        model = Statement
        fields = [
            *("id", "tenant", "tenant_id", "external_id", "issuer", "month", "currency", "lines", "total"),
            "closed_at",
        ]

    def get_id(self, statement: Statement) -> str | None:
        return str(statement.pk) if statement.closed_at else None


class BlockerSerializer(serializers.Serializer[Any]):
    code = serializers.CharField(help_text="`not_over`, `not_settled` or `unpriced`.")
    detail = serializers.CharField(source="message")


class MonthSerializer(serializers.Serializer[Any]):
    month = serializers.CharField()
    closed = serializers.BooleanField()
    results = StatementSerializer(many=True)
    blockers = BlockerSerializer(many=True, required=False, help_text="In a hoster's preview.")


class PreviewQuery(serializers.Serializer[Any]):
    month = MonthField(required=False, help_text="The running one, if left out.")
    tenant = serializers.CharField(required=False)


class CloseSerializer(Strict):
    month = MonthField()
    force = serializers.BooleanField(default=False, help_text="Go ahead although a cluster isn't settled.")
    prices = serializers.DictField(
        child=Money(14, 6, min_value=0),
        required=False,
        help_text="By class, as `l4` or `l4/JPY`, the price per GPU-hour of its unpriced time. 0 waives it.",
    )


class LayoutQuery(serializers.Serializer[Any]):
    layout = Choice(statement_exports.LAYOUTS, default="csv", help_text="`focus` is FOCUS 1.2.")


class Statements(Readable):
    """Each tenant's closed months, newest first. A statement never changes."""

    queryset = Statement.objects.all()
    serializer_class = StatementSerializer
    tenants_may = "read"
    tenant_field = "tenant_id"
    newest_first = True
    filters = {
        "tenant": INTERVAL_FILTERS["tenant"],
        "tenant_id": UUIDFilter("tenant_id"),
        "external_id": "external_id",
        "month": month_filter(),
        "currency": CharFilter("currency", "iexact"),
    }
    listings = Readable.listings | {"export_all": ("layout",)}
    dry_runs = ("close",)

    @extend_schema(parameters=[PreviewQuery], responses=MonthSerializer, filters=False)
    @action(["GET"], detail=False)
    def preview(self, request: Request) -> Response:
        """A month's statements as they would be if it were closed now, or as they are if it is closed."""
        query, now = self._query(PreviewQuery), timezone.now()
        month = query.get("month") or Month.of(now)
        found = closing.preview(month, self._whose(query.get("tenant")))
        answer = {"month": month, "closed": closing.is_closed(month), "results": found}
        if self.caller.sees_fleet:
            answer["blockers"] = (
                [] if answer["closed"] else closing.blockers(month, closing.unpriced_on(found), now)
            )
        return Response(self._serialized(answer))

    @extend_schema(request=CloseSerializer, parameters=[DRY_RUN, IDEMPOTENCY_KEY], responses=MonthSerializer)
    @action(["POST"], detail=False)
    def close(self, request: Request) -> Response:
        """Freeze every tenant's statement for a month that is over."""
        values = self.parsed(CloseSerializer)
        values["force"] |= self.flag("force")

        def answer_of(outcome: closing.Outcome, *, closed: bool) -> dict[str, Any]:
            self.warnings += outcome.warnings
            return self._serialized(
                {"month": values["month"], "closed": closed, "results": outcome.statements}
            )

        if self.flag("dry_run"):
            return Response(answer_of(closing.rehearse(**values), closed=False), headers=DRY_RUN_HEADERS)
        return self.once(lambda: answer_of(closing.close(**values, actor=self.caller.actor), closed=True))

    @extend_schema(parameters=[LayoutQuery], responses={(200, "text/csv"): str})
    @action(["GET"], detail=True, content_negotiation_class=AnyAccept)
    def export(self, request: Request, id: str) -> StreamingHttpResponse:
        """Its lines, as CSV."""
        layout, statement = self._query(LayoutQuery)["layout"], self.get_object()
        return statement_exports.download([statement], layout, [statement.tenant_name, statement.month])

    @extend_schema(
        operation_id="statements_export_all",
        parameters=[LayoutQuery],
        responses={(200, "text/csv"): str},
        filters=True,
    )
    @action(["GET"], detail=False, url_path="export", content_negotiation_class=AnyAccept)
    def export_all(self, request: Request) -> StreamingHttpResponse:
        """The lines of all the statements that the filters allow, as one CSV."""
        (layout := LayoutQuery(data=request.query_params)).is_valid(raise_exception=True)
        found = self.filter_queryset(self.get_queryset()).order_by("pk").iterator(chunk_size=200)
        picked = [request.query_params.get(name, "") for name in ("tenant", "month")]
        return statement_exports.download(found, layout.validated_data["layout"], picked)

    def _whose(self, name: str | None) -> list[UUID] | None:
        """None is everyone's. As in the list, a name that no tenant has finds those that had it."""
        if name is None:
            return None if self.caller.sees_fleet else list(self.caller.tenant_ids)
        named = [each.pk for each in self.caller.tenants.filter(name=name)]
        return named or [each.pk for each in self.caller.own(FormerTenant.objects.filter(name=name), None)]

    def _query(self, kind: type[serializers.Serializer[Any]]) -> dict[str, Any]:
        query = kind(data=self.request.query_params)
        self.refuse_parameters_but(*query.fields)
        query.is_valid(raise_exception=True)
        return dict(query.validated_data)

    def _serialized(self, month: dict[str, Any]) -> dict[str, Any]:
        return dict(MonthSerializer(month, context=self.get_serializer_context()).data)
