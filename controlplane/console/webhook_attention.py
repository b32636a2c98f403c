"""The webhooks that gpuplane has turned off, for their owner's overview."""

from collections.abc import Iterator

from controlplane.console.attention import MOST, Item
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import url, url_of
from tenants.models import Webhook, WebhookPhase


def items(viewer: Viewer) -> Iterator[Item]:
    """A tenant's receiver is not the hoster's to mend."""
    own = (
        Webhook.objects.filter(tenant=None)
        if viewer.sees_fleet
        else viewer.own(Webhook.objects.all(), "tenant")
    )
    found = list(own.filter(phase=WebhookPhase.DISABLED).order_by("pk")[: MOST + 1])
    for each in found[:MOST]:
        yield Item(
            Webhook, "bad", "Webhook disabled", each.origin, each.message, "Open webhook", url_of(each)
        )
    if len(found) > MOST:
        href = url(Webhook, status=WebhookPhase.DISABLED)
        yield Item(Webhook, "bad", "Webhook disabled", "And more", "", "Show all", href)
