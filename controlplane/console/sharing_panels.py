"""What several pages say about shared holds, reservations and lending."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.http import HttpRequest

from controlplane.console import widgets
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, Table, badge, url
from core.wording import counted
from gpus.domain import groups
from gpus.domain.wording import gpus
from gpus.inventory import spot_terms
from gpus.models import GPUDevice, Reservation

MOST_OCCUPANTS = 50


def size_of(reservation: Reservation) -> str:
    return f"{reservation.nodes} \N{MULTIPLICATION SIGN} {reservation.gpus_per_node}"


def when_full(shared: Reservation | GPUDevice) -> str:
    return "Workloads go on demand" if shared.overflow else "Workloads wait"


def lending_of(lender: Reservation | GPUDevice, lent: int) -> str:
    if lender.lend:
        return f"On, with {gpus(lent)} borrowed now"
    return f"Off, and {gpus(lent)} being taken back" if lent else "Off"


def lending_effect(lender: Reservation | GPUDevice) -> list[str]:
    notice = counted(settings.GPUPLANE_SPOT_NOTICE_SECONDS, "second")
    return [
        f"{spot_terms.outlook(lender.gpu_class)} The hold is billed as before.",
        f"Your own workloads come first, and wait up to {notice} for spot work to leave. Turning it off takes "
        "the GPUs back in that time.",
    ]


def inside(pk: object) -> Q:
    """The occupants of that shared hold or reservation."""
    return Q(within=pk) | Q(within__reservation=pk)


def occupants(page: Page[Any], request: HttpRequest, shared: Reservation | GPUDevice) -> Panel:
    devices = page.admin_site.page_for(GPUDevice).get_queryset(request).filter(inside(shared.pk))
    found = list(devices.order_by("pk")[: MOST_OCCUPANTS + 1])
    rows = [
        [
            widgets.link(device.attachment or device, widgets.url_of(device)),
            badge(device.phase),
            device.count,
            page.display(request, groups.name_in(device.group)),
            page.display(request, device.created_at),
        ]
        for device in found[:MOST_OCCUPANTS]
    ]
    table = Table(["Workload", "Status", "GPUs", "Group", "Created"], rows, "Nothing runs inside it.")
    links = [("Show all", url(GPUDevice, inside=shared.pk))] if len(found) > MOST_OCCUPANTS else []
    return Panel("Workloads inside", table, links)


def reservations_table(reservations: Iterable[Reservation]) -> Table:
    rows = [
        [
            each.tenant,
            widgets.link(each, widgets.url_of(each)),
            size_of(each),
            widgets.stamp_cell(each.starts_at),
            widgets.stamp_cell(each.ends_at) or "When released",
        ]
        for each in reservations
    ]
    size = "Nodes \N{MULTIPLICATION SIGN} GPUs"
    return Table(["Tenant", "Reservation", size, "Starts (UTC)", "Ends (UTC)"], rows)
