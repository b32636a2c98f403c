"""The groups that say what the hoster's staff may do."""

from django.contrib.auth.models import Group, User
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest

from controlplane.console import widgets
from controlplane.console.columns import Column, by_case, itself, sortable
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, Table
from tenants import groups


class Groups(Page[Group]):
    icon = "shield"
    about = "What your staff may do. Upgrades keep the ready-made groups up to date."
    ordering = ("name",)
    has_timeline = False
    columns = (
        itself(),
        Column("May", lambda group: widgets.remark(groups.PURPOSES.get(group.name))),
        sortable("Users", "user_count"),
    )
    filters = (by_case("use", {"Has users": Q(user_count__gt=0), "Empty": Q(user_count=0)}),)
    search_fields = ("name",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request).annotate(user_count=Count("user"))

    def panels(self, request: HttpRequest, row: Group) -> list[Panel | None]:
        held = set(row.permissions.values_list("codename", flat=True))
        rows = [
            [
                page.title,
                *("Yes" if f"{verb}_{page.opts.model_name}" in held else "No" for verb in ("view", "change")),
            ]
            for page in self.admin_site.pages
        ]
        return [
            self.panel(request, User, group=row),
            Panel("Rights", Table(["Page", "Reads", "Changes"], rows)),
        ]
