"""The webhooks that gpuplane has turned off, for their owner's overview."""

from collections.abc import Iterator

from controlplane.console.attention.items import Item, first_few, show_all
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import url_of
from tenants.models import Webhook, WebhookPhase


def of_webhooks(viewer: Viewer) -> Iterator[Item]:
    """A tenant's receiver is not the hoster's to mend."""
    own = (
        Webhook.objects.filter(tenant=None)
        if viewer.sees_fleet
        else viewer.own(Webhook.objects.all(), "tenant")
    )
    disabled = own.filter(phase=WebhookPhase.DISABLED).order_by("pk")
    return first_few(
        disabled, _item, show_all(Webhook, "bad", "Webhook disabled", status=WebhookPhase.DISABLED)
    )


def _item(webhook: Webhook) -> Item:
    return Item(
        Webhook, "bad", "Webhook disabled", webhook.origin, webhook.message, "Open webhook", url_of(webhook)
    )
