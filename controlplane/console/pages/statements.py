"""Statements, the preview of a month, and closing one."""

from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.html import format_html

from controlplane.console import fields, intervals, widgets
from controlplane.console.actions import Action, Values
from controlplane.console.columns import Column, by, sortable
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table, url
from core import money
from core.errors import Invalid, Refusal
from core.wording import counted
from gpus.billing import closing, former_tenants, statement_exports
from gpus.domain.months import Month
from gpus.domain.statement_lines import Line
from gpus.models import ClosedMonth, Statement
from gpus.models.fields import price_field

PRICE_OF = "price_of_"


def total_of(statement: Statement) -> str:
    return f"{statement.total:,f} {statement.currency}{' + unpriced time' * bool(statement.unpriced)}"


def lines_of(statement: Statement) -> str:
    def cells(line: Line) -> list[Any]:
        price = line.rate and line.rate.price
        return [
            widgets.remark(line.description),
            "" if line.gpu_hours is None else money.exact(line.gpu_hours, ","),
            "" if price is None else money.exact(price, ","),
            "unpriced" if line.amount is None else f"{line.amount:,f}",
        ]

    total = [format_html("<b>{}</b>", cell) for cell in ("Total", "", "", total_of(statement))]
    table = Table(["Item", "GPU-hours", "Per GPU-hour", "Amount"], [*map(cells, statement.lines), total])
    return format_html('<div class="amounts">{}</div>', widgets.part("table", table=table))


def totals_of(statements: list[Statement]) -> str:
    totals: dict[str, Decimal] = {}
    for each in statements:
        totals[each.currency] = totals.get(each.currency, Decimal(0)) + each.total
    return " + ".join(f"{total:,f} {currency}" for currency, total in totals.items()) or "nothing"


def _payers(statements: list[Statement]) -> list[tuple[str, Statement]]:
    """Each with a name that tells a deleted tenant from its namesake."""
    former = former_tenants.labels({each.tenant_id for each in statements})
    return [(former.get(each.tenant_id, each.tenant_name), each) for each in statements]


def _picked_month(request: HttpRequest, otherwise: Month) -> Month:
    try:
        month = Month.parse(request.GET.get("month") or str(otherwise))
    except Invalid:
        raise Http404 from None
    if month > Month.of(timezone.now()):
        raise Http404
    return month


class CloseMonth(Action[Statement]):
    verb, label = "close", "Close a month"
    needs_row, is_dangerous = False, True

    @cached_property
    def month(self) -> Month:
        now = timezone.now()
        return _picked_month(self.request, closing.due(now) or Month.of(now).previous)

    @cached_property
    def drafts(self) -> list[Statement]:
        return closing.preview(self.month)

    @cached_property
    def blockers(self) -> list[Refusal]:
        return closing.blockers(self.month, closing.unpriced_on(self.drafts), timezone.now())

    @property
    def title(self) -> str:
        return self.button

    @property
    def button(self) -> str:
        return f"Close {self.month.name}"

    def respond(self) -> HttpResponseBase:
        if self.request.method == "POST" or not closing.is_closed(self.month):
            return super().respond()
        messages.info(self.request, f"{self.month.name} is closed already.")
        return redirect(url(Statement, month=self.month))

    def effect(self) -> list[Any]:
        month, drafts = self.month, self.drafts
        rows = [[name, each.external_id, len(each.lines), total_of(each)] for name, each in _payers(drafts)]
        table = Table(["Tenant", "External id", "Lines", "Total"], rows, "Nobody owes anything.")
        return [
            *(widgets.notice("", blocker.message, "bad") for blocker in self.blockers),
            f"This issues {counted(len(drafts), 'statement')} for {totals_of(drafts)}, and can't be undone. "
            "Later corrections go on the next month's.",
            Panel("Statements", table, [("See their lines", url(Statement, "preview", month=month))]),
        ]

    def stakes(self) -> object:
        """Not the blockers, whose times move with every pass."""
        return [(str(each.tenant_id), total_of(each)) for each in self.drafts]

    def fields(self) -> fields.Fields:
        found: fields.Fields = {}
        for name in closing.unpriced_on(self.drafts):
            field = price_field().formfield(label=f"Price per GPU-hour of {name}", help_text="0 waives it.")
            assert field
            found[PRICE_OF + name] = field
        if any(blocker.code == closing.UNSETTLED for blocker in self.blockers):
            found["force"] = fields.tick("Close by force", "What changes later goes on the next statement.")
        return found

    def perform(self, values: Values) -> Outcome:
        month, force = self.month, values.pop("force", False)
        prices = {name.removeprefix(PRICE_OF): price for name, price in values.items()}
        outcome = closing.close(month, actor=self.actor, force=force, prices=prices)
        self.warn(outcome.warnings)
        issued = counted(len(outcome.statements), "statement")
        return Outcome(f"Closed {month.name}, with {issued} for {totals_of(outcome.statements)}.")


def _closed_months(viewer: Viewer) -> list[tuple[str, str]]:
    months = ClosedMonth.objects.order_by("-month").values_list("month", flat=True)
    return [(month, Month.parse(month).name) for month in months]


class Statements(Page[Statement]):
    icon = "ticket"
    about = "Each tenant's closed months, to invoice from. A statement never changes."
    tenant_field = "tenant_id"
    ordering = ("-month", "tenant_name")
    has_timeline = False
    columns = (
        Column("Statement", lambda statement: statement, "month"),
        Column(
            "Tenant",
            lambda statement: statement.former_tenant or statement.tenant_name,
            "tenant_name",
            key="tenant",
        ),
        sortable("External id", "external_id"),
        Column("Total", total_of),
        Column("Closed", lambda statement: f"{statement.closed_at:%F}", "closed_at"),
    )
    details = (
        Column("Issued by", "issuer"),
        Column("Period", lambda statement: f"{statement.period.name}, in UTC"),
        Column("Statement id", lambda statement: widgets.code(statement.pk)),
    )
    filters = (by("month", "month", _closed_months), intervals.BY_PAYER)
    search_fields = ("tenant_name", "month", "external_id")
    verbs = (CloseMonth,)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        former = former_tenants.labels({statement.tenant_id for statement in rows})
        for statement in rows:
            statement.former_tenant = former.get(statement.tenant_id)

    def panels(self, request: HttpRequest, row: Statement) -> list[Panel]:
        links = [
            (label, url(Statement, "export", statement=row.pk, layout=layout)) for label, layout in _EXPORTS
        ]
        said = "Each line is rounded, and the total is their sum. It includes no tax."
        return [Panel(f"Statement for {row.period.name}", lines_of(row), links, widgets.footnote(said))]

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        query = {key: value for key, value in request.GET.items() if key != "p"}
        exports = [(label, url(Statement, "export", **query, layout=layout)) for label, layout in _EXPORTS]
        return [("Preview a month", url(Statement, "preview")), *exports]

    def more_views(self) -> dict[str, Callable[[HttpRequest], Any]]:
        return {"preview": self.preview, "export": self.export}

    def export(self, request: HttpRequest) -> StreamingHttpResponse:
        request.GET = query = request.GET.copy()  # type: ignore[assignment]
        layout, one = (query.pop(name, [""])[-1] for name in ("layout", "statement"))
        if one:
            statement = self._row(request, one)
            return statement_exports.download([statement], layout, [statement.tenant_name, statement.month])
        picked = [query.get(name, "") for name in ("tenant", "month")]
        return statement_exports.download(self.narrowed(request).iterator(chunk_size=200), layout, picked)

    def preview(self, request: HttpRequest) -> HttpResponse:
        viewer, now = Viewer.of(request), timezone.now()
        if closing.is_closed(month := _picked_month(request, Month.of(now))):
            return redirect(url(Statement, month=month))
        drafts = closing.preview(month, None if viewer.sees_fleet else viewer.tenant_ids)
        may_close = month.end <= now and CloseMonth(self, request).is_permitted()
        context = {
            "title": f"Preview of {month.name}",
            "about": "As it would be if it were closed now, with the corrections and adjustments that are waiting.",
            "panels": [Panel(name, lines_of(each)) for name, each in _payers(drafts)]
            or [Panel("No statements", widgets.footnote("Nothing was used, and nothing is waiting."))],
            "links": [(f"Close {month.name}", url(Statement, "close", month=month))] if may_close else [],
            "months": intervals.months(),
            "month": str(month),
        }
        return TemplateResponse(request, "admin/by_month.html", self.context(request) | context)


_EXPORTS = (("Export CSV", "csv"), ("Export FOCUS", "focus"))
