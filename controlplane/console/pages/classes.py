from collections.abc import Callable
from decimal import Decimal
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import urlencode

from controlplane.console import audience_fields, fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import Column, by, by_case, itself, status_column
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, Table, badge, url
from core.wording import counted
from gpus.domain.phases import ClassMode
from gpus.inventory import audiences, availability, class_checks, classes, discovery, spot_terms
from gpus.models import ClassStatus, GPUClass, GPUDevice, Price, Reservation
from gpus.models.fields import choices

PRICES = ("price_per_gpu_hour", "reserved_price_per_gpu_hour", "spot_price_per_gpu_hour", "lender_share")
CHANGEABLE = (
    *("resource_name", "dra", "gpu_fraction", *PRICES),
    *("memory_mib", "max_count", "cpu_per_gpu", "memory_per_gpu"),
    *("max_cpu_per_gpu", "max_memory_per_gpu", "node_selector", "tolerations", "fabric_label"),
)


def capacity_panel(page: Page[Any], request: HttpRequest, found: QuerySet[ClassStatus], of: str) -> Panel:
    rows = [
        [
            page.display(request, getattr(s, of)),
            widgets.capacity(vars(s)),
            s.allocatable,
            s.free,
            s.max_free_per_node,
        ]
        for s in found.select_related(of).order_by(f"{of}__name")
    ]
    headers = ["Cluster" if of == "cluster" else "Class", "Capacity", "GPUs", "Free", "Largest free block"]
    table = Table(headers, rows, "It takes a cluster, a class and one pass to know.")
    return Panel("Capacity", table, footer=widgets.part("legend") if rows else "")


class AddClass(Add[GPUClass]):
    label = "Add a class"
    asks = (*classes.FIXED, *CHANGEABLE)

    def effect(self) -> list[str]:
        return ["Its name, vendor, model, mode and profile can't change later."]

    def fields(self) -> fields.Fields:
        return super().fields() | audience_fields.of_form()

    def perform(self, values: Values) -> GPUClass:
        lists = audience_fields.pop_lists(values, self.edited)
        given = {name: value for name, value in values.items() if value is not None}
        gpu_class = classes.create(actor=self.actor, **given, **lists)
        self.warn(audiences.warnings_for(gpu_class) + class_checks.warnings_about_source(gpu_class))
        return gpu_class


def _update(form: Action[GPUClass], values: Values) -> GPUClass:
    if "lender_share" in values:
        values["lender_share"] = values["lender_share"] or Decimal(0)
    for warning in spot_terms.warnings_before(form.row, values):
        form.confirm(warning)
    return classes.update(form.row, values, actor=form.actor)


class EditClass(Edit[GPUClass]):
    asks = CHANGEABLE

    def perform(self, values: Values) -> GPUClass:
        return _update(self, values)


class SetAudience(Edit[GPUClass]):
    verb, label = "audience", "Where and to whom"

    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        return [
            audiences.describe(self.row),
            "Narrowing that refuses new orders and starts. It takes nothing from those who have its GPUs.",
        ]

    def fields(self) -> fields.Fields:
        return audience_fields.of_form()

    def initial(self) -> Values:
        return audience_fields.initial(self.row)

    def perform(self, values: Values) -> Outcome:
        classes.update(self.row, audience_fields.pop_lists(values, self.edited), actor=self.actor)
        return Outcome(audiences.describe(self.row), left_behind=audiences.warnings_for(self.row))


class SetPrice(Action[GPUClass]):
    verb, label, done = "price", "Set price", "The new price applies from now."
    asks = PRICES

    def is_permitted(self) -> bool:
        return self.viewer.sees_fleet and self.viewer.has("change", Price)

    def effect(self) -> list[str]:
        # An occupant is billed through its hold, and a commitment keeps its own price.
        billed = self.row.devices.filter(within=None, reservation__ends_at=None, spot=False).exclude(
            metered=None
        )
        running = billed.exclude(tenant__prices__gpu_class=self.row).count()
        return [
            f"It applies from now, also to {counted(running, 'device')} at the list price. The past stays.",
            "The reserved price applies to new bookings only.",
            "The spot price and the lender's share apply to running spot work too.",
        ]

    def perform(self, values: Values) -> GPUClass:
        return _update(self, values)


class Withdraw(Delete[GPUClass]):
    label = "Withdraw"

    def is_offered(self) -> bool:
        return not self.row.deleted_at

    def effect(self) -> list[str]:
        return self.obstacle(ignoring=(GPUDevice,)) or [
            "It takes no new orders, and orders that have no node yet are cancelled.",
            f"It goes with its last device, and has {self.row.devices.filter(within=None).count()} now.",
        ]

    def stakes(self) -> object:
        """Not its devices: it takes none away, and their number changes all the time."""
        return self.obstacle(ignoring=(GPUDevice,))

    def perform(self, values: Values) -> Outcome:
        pk = self.row.pk
        classes.delete(self.row, actor=self.actor)
        if not GPUClass.objects.filter(pk=pk).exists():
            return Outcome("Withdrawn, and deleted.")
        return Outcome("Withdrawn.", "It goes with its last device.")


def status_of(gpu_class: GPUClass) -> str:
    if gpu_class.deleted_at:
        return badge("Withdrawn")
    if [] in (gpu_class.cluster_ids, gpu_class.tenant_ids):
        return badge("Offered to none", "warn")
    conditions = sorted({each["type"] for _, each in availability.troubles(list(gpu_class.statuses.all()))})
    return widgets.together(badge(kind, "warn") for kind in conditions) or badge("Offered")


def _reserved_price(gpu_class: GPUClass) -> str:
    price = gpu_class.reserved_price_per_gpu_hour
    return "Only a hoster can book it" if price is None else widgets.price(price)


def _spot_price(gpu_class: GPUClass) -> str:
    if (price := gpu_class.spot_price_per_gpu_hour) is None:
        return "Not sold as spot"
    return f"{widgets.price(price)}, of which lenders earn {(gpu_class.lender_share * 100).normalize():f}%"


class Classes(Page[GPUClass]):
    icon = "chip"
    about = "What tenants can order: a kind of GPU, how it is handed over, and its price."
    columns = (
        itself(),
        status_column(status_of),
        Column("GPU", lambda c: f"{c.vendor} {c.model} {c.profile}", "model"),
        Column("Mode", "mode", "mode"),
        Column("Per GPU-hour", lambda c: widgets.price(c.price_per_gpu_hour), "price_per_gpu_hour"),
        Column("Capacity", lambda c: widgets.capacity(widgets.add_up(map(vars, c.statuses.all())))),
    )
    details = (
        Column("Offered", audiences.describe),
        Column("Reserved, per GPU-hour", _reserved_price),
        Column("Spot, per GPU-hour", _spot_price),
        Column("Fabric label", lambda c: widgets.code(c.fabric_label)),
        Column("Resource name", lambda c: widgets.code(c.resource_name)),
        Column("DRA", "dra"),
        Column("One GPU is", lambda c: c.part_of_card or "A whole card"),
        Column("Memory", lambda c: c.memory_mib and f"{c.memory_mib:,} MiB"),
        Column("Most per workload", "max_count"),
        Column("CPU per GPU", "cpu_per_gpu"),
        Column("Memory per GPU", "memory_per_gpu"),
        Column("Most CPU per GPU", "max_cpu_per_gpu"),
        Column("Most memory per GPU", "max_memory_per_gpu"),
        Column("Node selector", "node_selector"),
        Column("Tolerations", "tolerations"),
    )
    filters = (
        by("mode", "mode", choices(ClassMode)),
        by_case("status", {"Offered": Q(deleted_at=None), "Withdrawn": ~Q(deleted_at=None)}),
    )
    search_fields = ("name", "vendor", "model", "resource_name")
    verbs = (AddClass, SetPrice, SetAudience, EditClass, Withdraw)

    def get_queryset(self, request: HttpRequest) -> QuerySet[GPUClass]:
        return super().get_queryset(request).prefetch_related("statuses")

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        return [("Discover GPUs", url(GPUClass, "discover"))]

    def more_views(self) -> dict[str, Callable[[HttpRequest], Any]]:
        return {"discover": self.discover}

    def discover(self, request: HttpRequest) -> HttpResponse:
        context = {
            "title": "Discover GPUs",
            "found": discovery.discover(),
            "adding": AddClass(self, request),
        }
        return TemplateResponse(request, "admin/discover.html", self.context(request) | context)

    def notices(self, request: HttpRequest, row: GPUClass) -> list[str]:
        return [
            widgets.notice(f"{condition['type']} in {status.cluster}.", condition["message"])
            for status, condition in availability.troubles(list(row.statuses.select_related("cluster")))
        ]

    def panels(self, request: HttpRequest, row: GPUClass) -> list[Panel | None]:
        statuses = ClassStatus.objects.filter(gpu_class=row)
        where: dict[str, Any] = {"class": row}
        capacity = capacity_panel(self, request, statuses, "cluster")
        if self.admin_site.may_see(request, Reservation):
            capacity.links.append(("Calendar", f"{reverse('admin:calendar')}?{urlencode(where)}"))
        return [
            capacity,
            *(
                Panel(f"Nodes that can't serve it in {status.cluster}", widgets.exclusions(status.exclusions))
                for status in statuses.select_related("cluster")
                if status.exclusions
            ),
            self.with_add(request, self.panel(request, GPUDevice, **where), GPUDevice, gpu_class=row.pk),
            self.with_add(request, self.panel(request, Price, **where), Price, gpu_class=row.pk),
        ]
