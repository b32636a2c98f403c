from typing import Any
from urllib.parse import urlencode

from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from controlplane.console import webhook_actions, widgets
from controlplane.console.columns import BY_TENANT, TENANT, Column, by, itself, sortable, status_column
from controlplane.console.page import Page
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table, badge, url_of
from tenants.models import DeliveryPhase, Event, Webhook, WebhookDelivery, WebhookPhase
from tenants.webhooks import deliveries

LOG_ROWS = 25
TONES: dict[str, str] = {
    WebhookPhase.DISABLED: "bad",
    DeliveryPhase.DELIVERED: "good",
    DeliveryPhase.FAILED: "bad",
}
LOG_HEADERS = ("Event", "Object", "Status", "Attempts", "Last attempt", "Result", "Next attempt", "")


def status_of(row: Webhook | WebhookDelivery) -> str:
    return badge(row.phase, TONES.get(row.phase, ""))


class Webhooks(Page[Webhook]):
    icon = "send"
    about = "Endpoints that events are posted to, signed, and retried until they arrive."
    tenant_field = "tenant"
    related = ("tenant",)
    ordering = ("-id",)
    columns = (
        itself("Webhook", "id"),
        status_column(status_of, "phase"),
        sortable("Host", "origin"),
        TENANT,
        Column("Reasons", lambda webhook: widgets.remark(", ".join(webhook.reasons) or "All")),
        sortable("Added", "created_at"),
    )
    details = (
        Column("Failing since", "failing_since", optional=True),
        Column("Old secret expires", "old_secret_expires_at", optional=True),
    )
    filters = (by("status", "phase", WebhookPhase.choices), BY_TENANT)
    search_fields = ("id", "origin", "tenant__name")
    verbs = webhook_actions.VERBS

    def get_queryset(self, request: HttpRequest) -> QuerySet[Webhook]:
        due = WebhookDelivery.objects.filter(webhook=OuterRef("pk"), next_attempt_at__lte=timezone.now())
        return super().get_queryset(request).annotate(has_due=Exists(due))

    def is_in_progress(self, row: Any) -> bool:
        return bool(row.enabled and row.has_due)

    def notices(self, request: HttpRequest, row: Webhook) -> list[str]:
        if row.phase == WebhookPhase.FAILING:
            return [widgets.notice("Its last request failed.", f"{row.message} It is tried again.")]
        if row.enabled:
            return []
        said = f"{row.message} Its events wait until it is turned on."
        return [widgets.notice("It is turned off.", said, TONES.get(row.phase, "warn"))]

    def panels(self, request: HttpRequest, row: Webhook) -> list[Panel | None]:
        if not Viewer.of(request).has("view", Event):
            return []
        log = deliveries.log_of(row)
        may_resend = webhook_actions.Redeliver(self, request, row).is_permitted()

        def panel(title: str, shown: QuerySet[WebhookDelivery]) -> Panel:
            lines = [self._line(request, row, each, may_resend) for each in shown[:LOG_ROWS]]
            footer = f"The newest {LOG_ROWS}. The API lists them all." if len(lines) == LOG_ROWS else ""
            return Panel(title, Table(LOG_HEADERS, lines, "Nothing has been sent yet."), footer=footer)

        failed = log.filter(phase=DeliveryPhase.FAILED)
        return [panel("Given up on", failed) if failed.exists() else None, panel("Deliveries", log)]

    def _line(self, request: HttpRequest, row: Webhook, each: WebhookDelivery, may_resend: bool) -> list[Any]:
        again = f"{url_of(row, 'redeliver')}?{urlencode({'delivery': each.pk})}"
        cells = (
            widgets.link(each.event.reason, url_of(each.event)),
            widgets.remark(f"{each.event.kind}/{each.event.name}"),
            status_of(each),
            each.attempts,
            each.last_attempt_at,
            widgets.remark(each.message),
            each.next_attempt_at if row.enabled else None,
        )
        link = widgets.link("Redeliver", again) if may_resend else ""
        return [*(self.display(request, cell) for cell in cells), link]
