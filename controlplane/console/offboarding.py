"""Deleting a tenant: all that it still has, in the order in which that can be removed."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Model, QuerySet
from django.utils.html import format_html_join

from controlplane.console import widgets
from controlplane.console.actions import Delete, Values
from controlplane.console.tenant_actions import termination_of
from controlplane.console.widgets import Panel, Table, link, url, url_of
from core.wording import counted, listed
from gpus.allocation import holdings
from gpus.inventory import audiences
from tenants import family, tenancy
from tenants.models import Member, Tenant

MOST_NAMED = 5


class DeleteTenant(Delete[Tenant]):
    def effect(self) -> list[Any]:
        tenant = self.row
        going = (
            *((tenant.tokens, "token"), (tenant.quotas, "quota"), (tenant.prices, "price")),
            *((tenant.ssh_keys, "SSH key"), (Member.objects.filter(tenant=tenant), "membership")),
        )
        parts = [counted(count, noun) for rows, noun in going if (count := rows.count())]
        said = [
            f"It is deleted with {', '.join(parts)}." if parts else "It is deleted.",
            "Any budgets and webhooks go with it.",
            "Its usage records, statements and adjustments stay, and so do its members' accounts.",
        ]
        if offered := audiences.listing(tenant):
            said.append(f"It is struck off the list of tenants of {listed(offered)}.")
        if not (obstacle := self.obstacle()):
            return said
        steps = [[number, *step] for number, step in enumerate(_steps(tenant), 1)]
        return [*obstacle, Panel("What to do first", Table(["Step", "What", "Which", "Next"], steps)), *said]

    def obstacle(self, ignoring: tuple[type[Model], ...] = ()) -> list[str]:
        """The steps say what is in the way."""
        return [widgets.notice("It can't be deleted yet.", "", "bad")] if super().obstacle(ignoring) else []

    def stakes(self) -> object:
        """Without the steps, which change while its work is being stopped. They would refuse it anyway."""
        return [piece for piece in self.preview if not isinstance(piece, Panel)]

    def perform(self, values: Values) -> None:
        tenancy.delete_tenant(self.row, actor=self.actor)


def _steps(tenant: Tenant) -> Iterator[tuple[str, Any, Any]]:
    if any(own.has_gpus for own in holdings.of(family.with_children(tenant.pk)).values()):
        yield "GPUs", "Its own, and its children's", _to_free_gpus(tenant)
    for cluster in tenant.default_for_clusters.all():
        next_step = widgets.remark("Give the cluster another default tenant, or none.")
        yield "Default tenant of", link(cluster, url_of(cluster, "edit")), next_step
    of_tenant = {"tenant": tenant.name}
    in_the_way: list[tuple[QuerySet[Any], dict[str, str], str, str]] = [
        (tenant.reservations.filter(ended_at=None), of_tenant, "change", "Terminating ends them."),
        (tenant.devices.filter(reservation=None), of_tenant, "change", "Terminating frees them."),
        (tenant.vms.all(), of_tenant, "delete", "Delete each. That deletes its disk too."),
        (tenant.worker_pools.all(), of_tenant, "delete", "Delete each."),
        (
            tenant.namespaces.all(),
            of_tenant,
            "delete",
            "Unassign each. It stays in its cluster, with its volumes.",
        ),
        (tenant.children.all(), {"parent": tenant.name}, "delete", "Delete each, or give it another parent."),
    ]
    for rows, narrowed, page, advice in in_the_way:
        if count := rows.count():
            noun = "child tenant" if rows.model is Tenant else rows.model._meta.verbose_name
            named = [link(row, url_of(row, page)) for row in rows.order_by("name")[:MOST_NAMED]]
            more = [f"and {count - MOST_NAMED} more"] * (count > MOST_NAMED)
            which = widgets.remark(format_html_join(", ", "{}", ([each] for each in (*named, *more))))
            yield (
                link(counted(count, noun), url(rows.model, "changelist", **narrowed)),
                which,
                widgets.remark(advice),
            )


def _to_free_gpus(tenant: Tenant) -> Any:
    if (termination := termination_of(tenant)) and not termination.ended_at:
        return widgets.remark(f"Wait for its termination. {termination.message}")
    terminate = link("Terminate it", url_of(tenant, "terminate"))
    return widgets.together([terminate, "to stop its workloads and release all that it holds."])
