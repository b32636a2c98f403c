"""Everything that changes something is an action: it shows its effect, and acts once that is confirmed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Protocol

from django import forms
from django.contrib import messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from controlplane.console import fields
from controlplane.console.outcomes import Outcome
from controlplane.console.sending import ActionForm
from controlplane.console.viewer import Row, Viewer
from controlplane.console.widgets import notice, url, url_of
from core.errors import Refusal
from core.wording import some
from tenants import records

Values = dict[str, Any]

NOTHING_EDITED = Outcome("You edited nothing, so nothing was changed.")
SENT_BEFORE = "That form was sent before, so nothing was done again."
SENT_BEFORE_WITH_NO_RESULT = f"{SENT_BEFORE} The first sending is still under way, or it broke off."


class Unconfirmed(Exception):
    """The form is shown again with this sentence, and is carried out when it comes back."""


class HostPage(Protocol[Row]):
    """What an action needs of the page that it is on."""

    model: type[Row]

    def name_of(self, row: Row) -> str: ...

    def context(self, request: HttpRequest) -> dict[str, Any]: ...

    def has_view_permission(self, request: HttpRequest) -> bool: ...

    def get_queryset(self, request: HttpRequest) -> QuerySet[Row]: ...


class Action(Generic[Row]):
    verb: ClassVar[str]
    label: ClassVar[str]
    done: ClassVar[str] = "Done."
    permission: ClassVar[str] = "change"
    # The model's fields that its form has.
    asks: ClassVar[Sequence[str]] = ()
    is_dangerous: ClassVar[bool] = False
    in_bulk: ClassVar[bool] = False
    needs_row: ClassVar[bool] = True
    # Whether a user who is limited to some tenants may do it, as a tenant's token could.
    for_members: ClassVar[bool] = False
    # Otherwise an answer that is no redirect is a report or a download, and its form may be sent again.
    always_changes: ClassVar[bool] = False

    def __init__(self, page: HostPage[Row], request: HttpRequest, row: Any = None) -> None:
        self.page, self.request, self.viewer = page, request, Viewer.of(request)
        self.row: Row = row
        self.actor = self.viewer.actor
        self.edited: frozenset[str] = frozenset()
        self.to_confirm = ""

    def is_permitted(self) -> bool:
        return (self.for_members or self.viewer.sees_fleet) and self.viewer.has(
            self.permission, self.page.model
        )

    def is_offered(self) -> bool:
        """Whether it gets a button. The service function still has the last word."""
        return True

    def effect(self) -> Sequence[Any]:
        """Sentences and panels that say what would happen."""
        return []

    @cached_property
    def preview(self) -> Sequence[Any]:
        """Worked out once, for both the page and its ticket."""
        return self.effect()

    def stakes(self) -> object:
        """What must still be as the preview showed it, or the form is shown again."""
        return self.preview if self.is_dangerous else None

    def fields(self) -> fields.Fields:
        found = fields.of_model(self.page.model, self.asks)
        for field in found.values():
            if isinstance(field, forms.ModelChoiceField) and field.queryset is not None:
                field.queryset = self.viewer.may_name(field.queryset)
        return found

    def perform(self, values: Values) -> object:
        """May return an `Outcome` in place of `done`, a row to go to, or a whole response."""
        raise NotImplementedError

    def confirm(self, consequence: str) -> None:
        """For what is known only once the form is filled in, such as a cost. Call it before any write."""
        if self.request.POST.get("agreed") != consequence:
            raise Unconfirmed(consequence)

    def warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            messages.warning(self.request, warning)

    def perform_on_all(self, rows: list[Row]) -> int:
        """Tells what happened to each, and returns for how many it is all done."""
        subjects: dict[Outcome, list[str]] = {}
        for row in rows:
            name = self.page.name_of(row)
            try:
                result = type(self)(self.page, self.request, row).perform({})
            except Refusal as refusal:
                result = Outcome(failed=refusal.message)
            # The count at the end says what is done.
            outcome = replace(result.in_words, done="") if isinstance(result, Outcome) else Outcome()
            subjects.setdefault(outcome, []).append(name)
        for outcome, names in subjects.items():
            outcome.tell(self.request, some(names))
        return sum(len(names) for outcome, names in subjects.items() if outcome.is_complete)

    @property
    def title(self) -> str:
        return f"{self.label}: {self.page.name_of(self.row)}" if self.row else self.label

    @property
    def button(self) -> str:
        return self.label

    @property
    def href(self) -> str:
        return url_of(self.row, self.verb) if self.row else url(self.page.model, self.verb)

    def initial(self) -> Values:
        if self.row:
            return {name: getattr(self.row, name) for name in self.asks}
        # A member's forms offer only the current tenant.
        current = {"tenant": self.viewer.tenant_ids[0]} if self.viewer.tenant_ids else {}
        return current | self.request.GET.dict()

    def stored_fields(self) -> Iterable[str]:
        """The fields that show the row's own values. `perform` gets the present value of an unedited one."""
        return self.asks if self.row else ()

    def respond(self) -> HttpResponseBase:
        form = ActionForm(
            self.request, self.button, self.fields(), self.initial(), self.stored_fields(), self.stakes()
        )
        if self.request.method == "POST" and (response := self.once(form, self._carry_out)):
            return response
        return self.show("admin/action.html", form=form, carried=form.carried(), effect=self.preview)

    def once(
        self, form: ActionForm, carry_out: Callable[[ActionForm], HttpResponseBase]
    ) -> HttpResponseBase | None:
        """Carries out a valid form, unless it was sent before. None means that the form has errors."""
        form.receive()
        if form.ticket and not form.ticket.take():
            destination = form.ticket.destination()
            messages.warning(self.request, SENT_BEFORE if destination else SENT_BEFORE_WITH_NO_RESULT)
            return redirect(destination or self.back)
        response = None
        try:
            response = carry_out(form) if form.is_valid() else None
        except Unconfirmed as question:
            self.to_confirm = str(question)
        except Refusal as refusal:
            fields.show_refusal(form, refusal)
        if form.ticket and response and (self.always_changes or response.has_header("Location")):
            form.ticket.spend(response.get("Location", self.back))
        elif form.ticket:
            form.ticket.give_back()
        return response

    @property
    def back(self) -> str:
        return url_of(self.row) if self.row and self.row.pk else url(self.page.model)

    def show(self, template: str, **context: Any) -> HttpResponse:
        row = self.row and self.page.name_of(self.row)
        context = {"action": self, "title": self.title, "back": self.back, "row": row} | context
        return TemplateResponse(self.request, template, self.page.context(self.request) | context)

    def _carry_out(self, form: ActionForm) -> HttpResponseBase:
        self.edited = form.edited
        result = NOTHING_EDITED if form.is_untouched else self.perform(form.cleaned_data)
        if isinstance(result, HttpResponseBase):
            return result
        if not isinstance(result, Outcome):
            result = Outcome(self.done, row=result if isinstance(result, self.page.model) else None)
        result.tell(self.request)
        # The action may have changed the rights of whoever took it.
        Viewer.act_in(self.request, self.viewer.acting_in)
        if not self.page.has_view_permission(self.request):
            return redirect("admin:index")
        row = result.row or self.row
        is_there = isinstance(row, Model) and self.page.get_queryset(self.request).filter(pk=row.pk).exists()
        return redirect(url_of(row) if is_there else url(self.page.model))


class Add(Action[Row]):
    verb = permission = "add"
    done = "Created."
    needs_row = False
    always_changes = True


class Edit(Action[Row]):
    verb, label, done = "edit", "Edit", "Saved."

    @property
    def button(self) -> str:
        return "Save"

    def stored_fields(self) -> Iterable[str]:
        return self.initial()


class Delete(Action[Row]):
    verb = permission = "delete"
    label, done = "Delete", "Deleted."
    is_dangerous = True
    consequence: ClassVar[str] = "This can't be undone."

    def effect(self) -> Sequence[Any]:
        return [self.consequence]

    def obstacle(self, ignoring: tuple[type[Model], ...] = ()) -> list[str]:
        """A notice of what still uses the row, if anything does."""
        try:
            records.refuse_if_in_use(self.row, ignoring=ignoring)
        except Refusal as refusal:
            return [notice("It can't be removed yet.", refusal.message, "bad")]
        return []

    def perform(self, values: Values) -> object:
        records.delete(self.row, actor=self.actor)
        return None
