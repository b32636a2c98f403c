"""The console's own users. Only a superuser gets here."""

from collections.abc import Sequence

from django import forms
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import Group, User
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import Column, by, by_case, itself, names_of, sortable, status_column
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, badge
from core.wording import counted, listed, some
from tenants import tokens, users
from tenants.models import Member, Tenant, Token


def rights_fields() -> fields.Fields:
    return {
        "groups": forms.ModelMultipleChoiceField(
            Group.objects.order_by("name"),
            to_field_name="name",
            required=False,
            widget=forms.CheckboxSelectMultiple,
        ),
        "staff": fields.tick("Staff", "One of your own people, who sees every tenant and the fleet."),
        "tenants": forms.ModelMultipleChoiceField(
            Tenant.objects.all(),
            label="Member of",
            required=False,
            widget=forms.CheckboxSelectMultiple,
            help_text="Their groups say what they may do there, until they get a role under Members. "
            "Whoever is neither this nor staff sees nothing.",
        ),
        "is_superuser": fields.tick("Superuser", "May do everything, whatever the groups and tenants say."),
    }


def sight_of(user: User) -> str:
    """Whose objects they see. The list has fetched the relations."""
    if user.is_superuser:
        return "all"
    return listed(m.tenant for m in user.memberships.all()) or ("all" if hasattr(user, "staff") else "none")


def shortcomings(user: User) -> list[str]:
    grants = users.Grants.of(user)
    if user.is_superuser or not user.is_active:
        return []
    if not (grants.staff or grants.tenants):
        return ["They are neither staff nor a member of a tenant, so they see nothing."]
    if grants.groups or user.memberships.exclude(role="").exists():
        return []
    return ["They are in no group and have no role, so they see nothing."]


def origin_of(user: User) -> list[str]:
    if hasattr(user, "identity"):
        return [
            "They use single sign-on. Each sign-in sets their groups and tenants to what the claim gives."
        ]
    if hasattr(user, "unprovenemail"):
        return [
            "They made this account from an invitation's link, which whoever invited them saw too. "
            "No mail has shown that the address is theirs, so ask them before you give it more rights."
        ]
    return []


def names_of_tokens(found: Sequence[Token]) -> str:
    return f"{counted(len(found), 'token')} ({some([token.name for token in found])})"


def with_what_ended(done: str, ended: users.Ended) -> str:
    sessions = [f"Ended {counted(ended.sessions, 'session')}."] if ended.sessions else []
    revoked = [f"Revoked {names_of_tokens(ended.tokens)}."] if ended.tokens else []
    return " ".join([done, *sessions, *revoked])


class AddUser(Add[User]):
    label = "Add a user"
    asks = ("username", "email")

    def fields(self) -> fields.Fields:
        return super().fields() | fields.new_password("Password") | rights_fields()

    def perform(self, values: Values) -> User:
        return users.create(password=fields.pop_password(values), **values, actor=self.actor)


class EditUser(Edit[User]):
    asks = ("email", "is_active")

    def effect(self) -> list[str]:
        said = ["Deactivating them ends their sessions for good."]
        if made := tokens.of_maker(self.row):
            said.append(
                f"They made {names_of_tokens(made)}. Each is revoked once they could no longer issue it."
            )
        return said

    def fields(self) -> fields.Fields:
        return super().fields() | rights_fields() | {"is_active": fields.tick("Active", "May log in.")}

    def initial(self) -> Values:
        had = users.Grants.of(self.row)
        rights = {"groups": list(had.groups), "staff": had.staff, "tenants": list(had.tenants)}
        return super().initial() | rights | {"is_superuser": self.row.is_superuser}

    def perform(self, values: Values) -> Outcome:
        edited = {name: values[name] for name in self.edited}
        ended = users.update(self.row, **edited, by=self.viewer.user, actor=self.actor)
        return Outcome(with_what_ended(self.done, ended))


class SetPassword(Action[User]):
    verb, label, done = "password", "Set password", "The password is changed."

    def effect(self) -> list[str]:
        return ["Their other sessions end."]

    def fields(self) -> fields.Fields:
        return fields.new_password("New password")

    def perform(self, values: Values) -> None:
        users.set_password(self.row, fields.pop_password(values), actor=self.actor)
        if self.row == self.viewer.user:
            update_session_auth_hash(self.request, self.row)


class DeleteUser(Delete[User]):
    def effect(self) -> list[str]:
        made = tokens.of_maker(self.row)
        revoked = [f"It revokes the {names_of_tokens(made)} that they made."] if made else []
        return ["They can't log in any more. The events they caused stay.", *revoked]

    def is_offered(self) -> bool:
        return self.row != self.viewer.user

    def perform(self, values: Values) -> Outcome:
        ended = users.delete(self.row, by=self.viewer.user, actor=self.actor)
        return Outcome(with_what_ended(self.done, ended))


def status_of(user: User) -> str:
    return badge("Active" if user.is_active else "Disabled")


class Users(Page[User]):
    icon = "user"
    about = "Who may log in to this console. Only superusers see this page."
    ordering = ("username",)
    columns = (
        itself("Username", "username"),
        status_column(status_of, "is_active"),
        Column("Groups", lambda user: "superuser" if user.is_superuser else listed(user.groups.all())),
        Column("Tenants", sight_of),
        sortable("Email", "email"),
        sortable("Last login", "last_login"),
    )
    filters = (
        by("group", "groups__name", names_of(Group)),
        by_case("status", {"Active": Q(is_active=True), "Disabled": Q(is_active=False)}),
    )
    search_fields = ("username", "email")
    verbs = (AddUser, EditUser, SetPassword, DeleteUser)

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups", "memberships__tenant", "staff")

    def notices(self, request: HttpRequest, row: User) -> list[str]:
        return [widgets.notice("", said) for said in (*shortcomings(row), *origin_of(row))]

    def panels(self, request: HttpRequest, row: User) -> list[Panel | None]:
        return [self.panel(request, Member, user=row.pk), self.panel(request, Token, maker=row.pk)]
