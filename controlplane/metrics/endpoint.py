import hmac
import os
from collections.abc import Iterator

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from controlplane.metrics import billing, fleet, hardware, pools, reservations, tenants, webhooks


class Everything(Collector):
    def collect(self) -> Iterator[Metric]:
        # Each gunicorn worker writes its own counts to that folder, and any of them can add them up.
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        yield from (MultiProcessCollector(None) if is_shared else REGISTRY).collect()
        for source in (fleet, hardware, reservations, tenants, billing, pools, webhooks):
            yield from source.collect()


@require_safe
def scrape(request: HttpRequest) -> HttpResponse:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    wanted = settings.GPUPLANE_METRICS_TOKEN
    if not (wanted and scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), wanted.encode())):
        message = "Send GPUPLANE_METRICS_TOKEN as a bearer token.\n"
        return HttpResponse(message, "text/plain", 401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(Everything()), CONTENT_TYPE_PLAIN_0_0_4)
