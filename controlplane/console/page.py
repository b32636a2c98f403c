"""The pages that every kind of object has: a list, a page for each row, and its actions."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import Any, ClassVar, Generic

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.templatetags.admin_list import result_headers
from django.contrib.admin.views.main import ERROR_FLAG
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.text import capfirst

from controlplane.console import bulk, tenant_links, tickets, widgets
from controlplane.console.actions import SENT_BEFORE, Action
from controlplane.console.columns import Column, Filter
from controlplane.console.fields import as_yaml
from controlplane.console.viewer import Row, Viewer, is_refresh
from controlplane.console.widgets import Panel, Table, url, url_of
from tenants import events
from tenants.models import Event

RELATED_ROWS = 10
TIMELINE_ROWS = 20
NAME_PUNCTUATION = re.compile(r"[/():,]")


class Page(admin.ModelAdmin, Generic[Row]):
    """The stock list, without the stock forms and bulk delete: those write to the database themselves."""

    admin_site: "PageSite"
    model: type[Row]
    icon: ClassVar[str]
    # Its name in the menu, if not the model's.
    heading: ClassVar[str] = ""
    about: ClassVar[str]
    # How a row leads to its tenant. Without one, users who are limited to tenants see none.
    tenant_field: ClassVar[str | None] = None
    related: ClassVar[Sequence[str]] = ()
    columns: ClassVar[Sequence[Column]]
    # What a row's own page shows besides the columns.
    details: ClassVar[Sequence[Column]] = ()
    filters: ClassVar[Sequence[type[Filter]]] = ()
    fleet_search_fields: ClassVar[Sequence[str]] = ()
    verbs: ClassVar[Sequence[type[Action[Any]]]] = ()
    has_timeline: ClassVar[bool] = True

    actions = None
    list_per_page = list_max_show_all = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    change_list_template = "admin/list.html"

    def name_of(self, row: Row) -> str:
        return str(row)

    def is_in_progress(self, row: Row) -> bool:
        """Whether the row is about to change by itself, so that the pages that show it refresh."""
        return False

    def notices(self, request: HttpRequest, row: Row) -> Sequence[Any]:
        return []

    def panels(self, request: HttpRequest, row: Row) -> Sequence[Panel | None]:
        return []

    def prepare(self, request: HttpRequest, rows: list[Row]) -> None:
        """Works out, for all these rows at once, what the columns need."""

    def visible(self, viewer: Viewer, rows: QuerySet[Row]) -> QuerySet[Row]:
        return viewer.own(rows, self.tenant_field)

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        """Links above the list."""
        return []

    def more_views(self) -> dict[str, Callable[[HttpRequest], HttpResponseBase]]:
        return {}

    @property
    def title(self) -> str:
        return self.heading or capfirst(str(self.opts.verbose_name_plural))

    @cached_property
    def href(self) -> str:
        return url(self.model)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        viewer = Viewer.of(request)
        return (viewer.sees_fleet or bool(self.tenant_field)) and viewer.has("view", self.model)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Row]:
        rows = super().get_queryset(request)
        rows = rows.select_related(*self.related) if self.related else rows
        return self.visible(Viewer.of(request), rows)

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        return _visible(request, self.columns)

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        return _visible(request, self.filters)

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        return [*self.search_fields, *(self.fleet_search_fields if Viewer.of(request).sees_fleet else ())]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Row], search_term: str
    ) -> tuple[QuerySet[Row], bool]:
        # A name as it is shown, such as acme/infer, is made of several columns. Quotes keep a phrase whole.
        words = search_term if '"' in search_term else NAME_PUNCTUATION.sub(" ", search_term)
        return super().get_search_results(request, queryset, words.strip() or search_term)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # The stock list filters by any column, so one could spell out a hidden one letter by letter.
        return request is not None and any(lookup == f.parameter_name for f in self.get_list_filter(request))

    def get_urls(self) -> list[URLPattern]:
        routes: list[tuple[str, str, Callable[..., Any]]] = [("", "changelist", self.changelist_view)]
        routes += [(f"{name}/", name, view) for name, view in self.more_views().items()]
        for kind in self.verbs:
            prefix = "<str:pk>/" if kind.needs_row else ""
            if kind.in_bulk:
                routes.append((f"selected/{kind.verb}/", f"{kind.verb}_all", partial(self._act_on_all, kind)))
            routes.append((f"{prefix}{kind.verb}/", kind.verb, partial(self._act, kind)))
        routes.append(("<str:pk>/change/", "change", self._show))
        names = f"{self.opts.app_label}_{self.opts.model_name}"
        return [path(route, self._guarded(view), name=f"{names}_{name}") for route, name, view in routes]

    def context(self, request: HttpRequest) -> dict[str, Any]:
        return self.admin_site.each_context(request) | {"page": self}

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, {"page": self, "title": self.title})
        if not (context := getattr(response, "context_data", None)) or "cl" not in context:
            return response
        if ERROR_FLAG in request.GET:
            messages.warning(request, "A filter in that address makes no sense, so the list isn't narrowed.")
        listing = context["cl"]
        rows = list(listing.result_list)
        table = self.table(request, rows)
        permitted = self._permitted(request)
        context |= {
            "headers": list(result_headers(listing)),
            "titles": table.headers,
            "rows": list(zip(rows, table.rows, strict=True)),
            "menus": [(spec, list(spec.choices(listing))) for spec in listing.filter_specs],
            "buttons": [action for action in permitted if not action.needs_row],
            "bulk": [
                (action, url(self.model, f"{action.verb}_all") + bulk.narrowing(request))
                for action in permitted
                if action.in_bulk and any(type(action)(self, request, row).is_offered() for row in rows)
            ],
            "refreshes": any(map(self.is_in_progress, rows)),
            "tools": self.tools(request),
            "pages": listing.paginator.get_page(listing.page_num),
        }
        return response

    def narrowed(self, request: HttpRequest) -> QuerySet[Row]:
        """All the rows that the list's filters and search allow."""
        try:
            return self.get_changelist_instance(request).queryset
        except IncorrectLookupParameters:
            raise Http404 from None

    def table(self, request: HttpRequest, rows: list[Row], without: Sequence[str] = ()) -> Table:
        """`without` lists the keys of the columns to leave out."""
        columns = [column for column in self.get_list_display(request) if column.key not in without]
        self.prepare(request, rows)
        cells = [[self.display(request, column(row)) for column in columns] for row in rows]
        return Table([column.title for column in columns], cells)

    def panel(
        self, request: HttpRequest, model: type[Model], without: Sequence[str] = (), **query: Any
    ) -> Panel | None:
        """The first rows of another list, as its filters narrow it, if the viewer may see that."""
        other = self.admin_site.page_for(model)
        if not other.has_view_permission(request):
            return None
        matches = {kind.parameter_name: kind.match for kind in other.filters}
        found = other.get_queryset(request).filter(*(matches[key](str(query[key])) for key in query))
        rows = list(found[: RELATED_ROWS + 1])
        # A column that the query has fixed would say the same in every row.
        hidden = [*without, *query]
        links = [("Show all", url(model, **query))] if len(rows) > RELATED_ROWS else []
        return Panel(other.title, other.table(request, rows[:RELATED_ROWS], hidden), links)

    def with_add(self, request: HttpRequest, panel: Panel | None, model: type[Model], **initial: Any) -> Any:
        adding = [a for a in self.admin_site.page_for(model)._permitted(request) if a.verb == "add"]
        if panel and adding:
            panel.links.append((adding[0].label, url(model, "add", **initial)))
        return panel

    def display(self, request: HttpRequest, value: Any) -> Any:
        match value:
            case None | "" | [] | ():
                return format_html('<span class="quiet">{}</span>', "\N{EN DASH}")
            case Model():
                may_open = self.admin_site.page_for(type(value)).has_view_permission(request)
                return widgets.link(value, url_of(value)) if may_open else str(value)
            case bool():
                return "Yes" if value else "No"
            case datetime():
                return widgets.moment(value)
            case dict() | list():
                return format_html("<pre>{}</pre>", as_yaml(value)) if value else self.display(request, None)
        return value

    def _guarded(self, view: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(request: HttpRequest, **parts: str) -> Any:
            pk = parts.get("pk")
            tenant_links.follow(request, partial(self._find, request, [pk]) if pk else None)
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(request, **parts)

        return self.admin_site.admin_view(guarded)

    def _permitted(self, request: HttpRequest, row: Row | None = None) -> list[Action[Row]]:
        return [action for kind in self.verbs if (action := kind(self, request, row)).is_permitted()]

    def _find(self, request: HttpRequest, ids: list[str]) -> list[Row]:
        try:
            return list(self.get_queryset(request).filter(pk__in=ids))
        except (ValidationError, ValueError, OverflowError):
            return []

    def _row(self, request: HttpRequest, pk: str) -> Row:
        if not (rows := self._find(request, [pk])):
            raise Http404
        self.prepare(request, rows)
        return rows[0]

    def _show(self, request: HttpRequest, pk: str) -> HttpResponse:
        try:
            row = self._row(request, pk)
        except Http404:
            # It went while it was watched, or between an action and the page that tells its result.
            if not (is_refresh(request) or messages.get_messages(request)):
                raise
            messages.info(request, f"The {self.opts.verbose_name} is gone now.")
            return redirect(self.href)
        columns = [*self.get_list_display(request)[1:], *_visible(request, self.details)]
        facts = [(column, column(row)) for column in columns if not column.list_only]
        has_timeline = self.has_timeline and Viewer.of(request).has("view", Event)
        timeline = Viewer.of(request).events(events.about(row))[:TIMELINE_ROWS]
        context = {
            "title": self.name_of(row),
            "status": next((column(row) for column in self.columns if column.is_status), None),
            "refreshes": self.is_in_progress(row),
            "buttons": [a for a in self._permitted(request, row) if a.needs_row and a.is_offered()],
            "notices": self.notices(request, row),
            "facts": [
                (c.title, self.display(request, value)) for c, value in facts if value or not c.optional
            ],
            "panels": list(filter(None, self.panels(request, row))),
            "timeline": [(e, widgets.moment(e.time)) for e in timeline] if has_timeline else None,
            "all_events": url(Event, object=row.pk),
        }
        return TemplateResponse(request, "admin/detail.html", self.context(request) | context)

    def _act(self, kind: type[Action[Row]], request: HttpRequest, pk: str = "") -> HttpResponseBase:
        if not kind(self, request).is_permitted():
            raise PermissionDenied
        if pk and not self._find(request, [pk]) and tickets.is_spent(request):
            messages.warning(request, SENT_BEFORE)
            return redirect(self.href)
        return kind(self, request, self._row(request, pk) if pk else None).respond()

    def _act_on_all(self, kind: type[Action[Row]], request: HttpRequest) -> HttpResponseBase:
        if not (action := kind(self, request)).is_permitted():
            raise PermissionDenied
        return bulk.respond(action, self._find(request, request.POST.getlist("selected")))


class PageSite(admin.AdminSite):
    """What a page needs of its site: the other pages."""

    def page_for(self, model: type[Model]) -> Page[Any]:
        page = self.get_model_admin(model)
        assert isinstance(page, Page)
        return page

    @property
    def pages(self) -> list[Page[Any]]:
        return [self.page_for(model) for model in self._registry]

    def may_see(self, request: HttpRequest, *models: type[Model]) -> bool:
        return all(self.page_for(model).has_view_permission(request) for model in models)


def _visible(request: HttpRequest, items: Sequence[Any]) -> list[Any]:
    return [item for item in items if Viewer.of(request).sees_fleet or not item.fleet_only]
