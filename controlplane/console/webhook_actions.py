"""What can be done to a webhook."""

from typing import Any

from django import forms
from django.http import HttpResponse

from controlplane.console import fields
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.outcomes import Outcome
from controlplane.console.widgets import url_of
from core.wording import counted
from tenants.models import DeliveryPhase, Webhook
from tenants.webhooks import deliveries, endpoints, reasons

REASONS_HELP = "Such as Placed, Suspended. Leave it empty to get every event."


def _reasons_field() -> forms.Field:
    return forms.CharField(label="Reasons", required=False, help_text=REASONS_HELP)


def _listed(typed: str) -> list[str]:
    return typed.replace(",", " ").split()


def _show_secret(action: Action[Webhook], webhook: Webhook, secret: str) -> HttpResponse:
    return action.show("admin/webhook_secret.html", webhook=webhook, secret=secret, back=url_of(webhook))


def _waiting(webhook: Webhook) -> str:
    return counted(webhook.deliveries.filter(next_attempt_at__isnull=False).count(), "event")


class AddWebhook(Add[Webhook]):
    label = "Add a webhook"
    asks = ("tenant",)
    for_members = True

    def effect(self) -> list[str]:
        whose = "Without a tenant it is the hoster's own, and gets every event. " * self.viewer.sees_fleet
        return [
            f"Events are posted to its URL, signed with a secret that is shown once. {whose}",
            "It is turned off if you lose your access, until someone else turns it on.",
        ]

    def fields(self) -> fields.Fields:
        found = super().fields()
        if not self.viewer.sees_fleet:
            found["tenant"].widget = forms.HiddenInput()
        url = forms.CharField(label="URL", help_text="A tenant's must lead to a public address.")
        return found | {"url": url, "reasons": _reasons_field()}

    def perform(self, values: Values) -> object:
        wanted = _listed(values["reasons"])
        webhook, secret = endpoints.create(
            values["url"], tenant=values["tenant"], reasons=wanted, by=self.viewer
        )
        self.warn(reasons.warnings_about(webhook))
        return _show_secret(self, webhook, secret)


class EditWebhook(Edit[Webhook]):
    for_members = True

    def fields(self) -> fields.Fields:
        said = (
            f"Leave it empty to keep the one at {self.row.origin}, which may hold a secret and isn't shown."
        )
        return {
            "url": forms.CharField(label="New URL", required=False, help_text=said),
            "reasons": _reasons_field(),
        }

    def initial(self) -> Values:
        return {"url": "", "reasons": ", ".join(self.row.reasons)}

    def perform(self, values: Values) -> None:
        changes = {"reasons": _listed(values["reasons"])} | ({"url": values["url"]} if values["url"] else {})
        self.warn(reasons.warnings_about(endpoints.update(self.row, changes, by=self.viewer)))


class SendTest(Action[Webhook]):
    verb, label = "test", "Send a test"
    for_members = True

    def is_offered(self) -> bool:
        return self.row.enabled

    def effect(self) -> list[str]:
        return ["A WebhookTest event is posted to it, ahead of any that wait."]

    def perform(self, values: Values) -> Outcome:
        deliveries.send_test(self.row, actor=self.actor)
        return Outcome(under_way="The test is queued. Its answer will show under Deliveries.")


class Redeliver(Action[Webhook]):
    verb, label = "redeliver", "Redeliver"
    for_members = True

    def effect(self) -> list[str]:
        if self.request.GET.get("delivery"):
            return ["This event is posted again, with the id that it had."]
        failed = counted(self.row.deliveries.filter(phase=DeliveryPhase.FAILED).count(), "failed event")
        return [f"It has {failed}. Each is posted again, with the id that it had."]

    def fields(self) -> fields.Fields:
        if self.request.GET.get("delivery"):
            return {"delivery": forms.UUIDField(widget=forms.HiddenInput())}
        said = "To send all that the log has from this time on instead, delivered or not. In UTC."
        return {"since": forms.DateTimeField(required=False, widget=fields.MomentInput(), help_text=said)}

    def initial(self) -> Values:
        return self.request.GET.dict()

    def perform(self, values: Values) -> Outcome:
        if count := deliveries.redeliver(self.row, actor=self.actor, **values):
            return Outcome(under_way=f"Queued {counted(count, 'event')} again.")
        return Outcome("There was nothing to send again.")


class Rotate(Action[Webhook]):
    verb, label = "rotate", "Rotate the secret"
    for_members = True
    # Reloading the page would otherwise replace the secret that was just copied.
    always_changes = True

    def effect(self) -> list[str]:
        hours = endpoints.OVERLAP_SECONDS // 3600
        return [f"It gets a new secret, which is shown once. The old one signs too for {hours} hours."]

    def fields(self) -> fields.Fields:
        return {"at_once": fields.tick("Stop signing with the old secret at once")}

    def perform(self, values: Values) -> object:
        overlap = 0 if values["at_once"] else endpoints.OVERLAP_SECONDS
        return _show_secret(self, *endpoints.rotate(self.row, actor=self.actor, overlap_seconds=overlap))


class TurnOn(Action[Webhook]):
    verb, label, done = "enable", "Turn on", "Turned on."
    for_members = True

    def is_offered(self) -> bool:
        return not self.row.enabled

    def effect(self) -> list[str]:
        return [f"What has waited is sent to {self.row.origin} now: {_waiting(self.row)}."]

    def perform(self, values: Values) -> None:
        endpoints.update(self.row, {"enabled": True}, by=self.viewer)


class TurnOff(Action[Webhook]):
    verb, label, done = "disable", "Turn off", "Turned off."
    for_members = True

    def is_offered(self) -> bool:
        return self.row.enabled

    def effect(self) -> list[str]:
        return [
            "Nothing is posted to it. Its events wait until it is turned on, for as long as events are kept."
        ]

    def perform(self, values: Values) -> None:
        endpoints.update(self.row, {"enabled": False}, by=self.viewer)


class DeleteWebhook(Delete[Webhook]):
    consequence = "Its log goes with it, and so do the events that it has not been sent yet."
    for_members = True

    def perform(self, values: Values) -> None:
        endpoints.delete(self.row, actor=self.actor)


VERBS: tuple[type[Action[Any]], ...] = (
    *(AddWebhook, SendTest, Redeliver, EditWebhook),
    *(Rotate, TurnOn, TurnOff, DeleteWebhook),
)
