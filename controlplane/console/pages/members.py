from collections.abc import Sequence
from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from clusters.managed import kubeconfigs
from clusters.models import Kubeconfig
from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import BY_TENANT, TENANT, Column, by, itself, status_column
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.pages.users import names_of_tokens, with_what_ended
from controlplane.console.viewer import Viewer
from core.wording import counted
from tenants import addresses, members, tokens, users
from tenants.mail import Delivery
from tenants.models import Member
from tenants.roles import PURPOSES, MemberRole


def show_invitation(action: Action[Any], invitation: members.Invitation, back: str = "") -> HttpResponse:
    """The one page that shows the link. Return it from `perform`, after any transaction has ended."""
    is_amiss = invitation.mail in (Delivery.FAILED, Delivery.LIMITED)
    return action.show(
        "admin/invited.html", invitation=invitation, is_amiss=is_amiss, back=back or action.back
    )


def email_field(label: str = "Email", help_text: str = "", *, required: bool = True) -> forms.EmailField:
    return forms.EmailField(label=label, help_text=help_text, required=required, max_length=addresses.LONGEST)


def role_field() -> forms.ChoiceField:
    choices = [(role.value, f"{role.title()}: may {purpose}") for role, purpose in PURPOSES.items()]
    return forms.ChoiceField(
        label="Role", choices=[("", "Choose…"), *choices], initial=MemberRole.MEMBER.value
    )


def consequences_of_removal(member: Member) -> list[str]:
    if member.user is None:
        return ["The invitation's link stops working."]
    said = [f"{member} loses all access to {member.tenant}. What they ordered goes on running."]
    if made := [token for token in tokens.of_maker(member.user) if token.tenant_id == member.tenant_id]:
        said.append(f"It revokes the {names_of_tokens(made)} that they made.")
    if fetched := kubeconfigs.valid(
        Kubeconfig.objects.filter(made_by=member.user, tenant=member.tenant)
    ).count():
        said.append(f"It ends the {counted(fetched, 'kubeconfig')} that they fetched.")
    if member.tenant.vms.exists():
        said.append("An SSH key of theirs goes on opening the VMs that have it, until it is taken out there.")
    if member.from_sso:
        said.append(
            "Their next sign-in brings them back, unless this is changed at the sign-on provider too."
        )
    return said


class Invite(Add[Member]):
    label = "Invite someone"
    asks = ("tenant",)
    for_members = True

    @property
    def button(self) -> str:
        return "Invite"

    def effect(self) -> list[str]:
        return ["You get a link that works once. It is also mailed to them, if mail is set up."]

    def fields(self) -> fields.Fields:
        return super().fields() | {"email": email_field(), "role": role_field()}

    def perform(self, values: Values) -> HttpResponse:
        return show_invitation(self, members.invite(**values, by=self.viewer))


class InviteAgain(Action[Member]):
    verb, label, permission = "invite", "Invite again", "add"
    for_members = True
    # Reloading the page would otherwise end the link that it showed.
    always_changes = True

    def is_offered(self) -> bool:
        return self.row.user is None

    def effect(self) -> list[str]:
        return ["You get a new link, and the earlier one stops working."]

    def perform(self, values: Values) -> HttpResponse:
        return show_invitation(self, members.invite_again(self.row, by=self.viewer))


class ChangeRole(Edit[Member]):
    label = "Change role"
    for_members = True

    def is_offered(self) -> bool:
        return not self.row.from_sso

    def effect(self) -> list[str]:
        return ["It applies at once. Tokens and invitations of theirs that the new role couldn't make end."]

    def fields(self) -> fields.Fields:
        return {"role": role_field()}

    def initial(self) -> Values:
        return {"role": self.row.role}

    def perform(self, values: Values) -> Outcome:
        ended = members.set_role(self.row, values["role"], by=self.viewer)
        return Outcome(with_what_ended(self.done, users.Ended(ended)))


class Remove(Delete[Member]):
    label, done = "Remove", "Removed."
    for_members = True

    def effect(self) -> list[str]:
        return consequences_of_removal(self.row)

    def perform(self, values: Values) -> Outcome:
        ended = members.remove(self.row, by=self.viewer)
        return Outcome(with_what_ended(self.done, users.Ended(ended)))


def status_of(member: Member) -> str:
    return widgets.badge(member.status, "info" if member.status == "Invited" else "")


def _with_status(status: str) -> Q:
    now = timezone.now()
    return {
        "Active": Q(user__is_active=True),
        "Disabled": Q(user__is_active=False),
        "Invited": Q(user=None, expires_at__gt=now),
        "Expired": Q(user=None, expires_at__lte=now),
    }[status]


class Members(Page[Member]):
    icon = "people"
    about = "Who belongs to a tenant, in which role, and who is invited."
    tenant_field = "tenant"
    related = ("tenant", "user__unprovenemail")
    ordering = ("-id",)
    columns = (
        itself("Person", "email"),
        status_column(status_of),
        Column("Role", "role_in_words", "role"),
        TENANT,
        Column("Login", "user.username", "user__username", optional=True),
        Column("Address proven", lambda member: member.user and member.email_proven, optional=True),
        Column("Link expires", "expires_at", "expires_at", optional=True),
    )
    details = (Column("Set by single sign-on", "from_sso", optional=True),)
    filters = (
        by("status", _with_status, ["Active", "Disabled", "Invited", "Expired"]),
        by("role", "role", list(MemberRole)),
        BY_TENANT,
        by("user", "user", fleet_only=True),
    )
    search_fields = ("email", "user__email", "user__username", "tenant__name")
    verbs = (Invite, InviteAgain, ChangeRole, Remove)

    def visible(self, viewer: Viewer, rows: QuerySet[Member]) -> QuerySet[Member]:
        return members.seen_by(viewer, super().visible(viewer, rows))

    def notices(self, request: HttpRequest, row: Member) -> Sequence[Any]:
        if row.user is None or row.email_proven:
            return []
        said = "The account was made from an invitation's link, which whoever invited them saw too."
        return [widgets.notice("No mail has shown that this address is theirs.", said, "info")]
