from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.errors import Invalid
from tenants import addresses, members, records
from tenants.api.serializers import Choice, Reference, RowSerializer
from tenants.api.views import Managed
from tenants.mail import Delivery
from tenants.models import Member, Tenant
from tenants.roles import MemberRole

ROLES = [role.value for role in MemberRole]


class MemberSerializer(RowSerializer):
    tenant = Reference(queryset=Tenant.objects.all(), required=False)
    email = serializers.CharField(source="address", max_length=254, allow_blank=True, required=False)
    role = Choice(ROLES, allow_null=True, help_text="Null for a member whose groups say what they may do.")
    status = serializers.ChoiceField(["Active", "Disabled", "Invited", "Expired"], read_only=True)
    username = serializers.CharField(source="user.username", read_only=True, allow_null=True)
    email_proven = serializers.BooleanField(
        read_only=True, help_text="False while only an invitation's link vouches for the address."
    )

    class Meta:
        model = Member
        fields = [
            "id",
            "tenant",
            "email",
            "role",
            "status",
            "username",
            "email_proven",
            "from_sso",
            "expires_at",
        ]

    def to_representation(self, member: Member) -> dict[str, Any]:
        return super().to_representation(member) | {"role": member.role or None}

    def update(self, member: Member, values: dict[str, Any]) -> Member:
        if values.pop("address", member.address).lower() != member.address.lower():
            raise Invalid("email", "The email of a member can't change. Invite the new address.", "immutable")
        role = records.differences(member, values, fixed=["tenant"]).get("role", member.role) or ""
        if role != member.role:
            members.set_role(member, role, by=self.caller)
            member.role = role
        return member


class InvitationSerializer(MemberSerializer):
    email = serializers.CharField(max_length=addresses.LONGEST)
    role = Choice(ROLES)
    invitation_url = serializers.SerializerMethodField(help_text="Shown once. Null in a dry run or a replay.")
    mail = serializers.ChoiceField(
        [each.value for each in Delivery],
        read_only=True,
        allow_null=True,
        help_text="What became of the mail with the link. Null in a dry run or a replay.",
    )

    class Meta(MemberSerializer.Meta):
        fields = [*MemberSerializer.Meta.fields, "invitation_url", "mail"]

    def create(self, values: dict[str, Any]) -> Member:
        invitation = members.invite(self.pop_tenant(values), values["email"], values["role"], by=self.caller)
        self.context["view"].invitation = invitation
        return invitation.member

    def get_invitation_url(self, member: Member) -> str | None:
        return self.context["view"].invitation.url


def _with_email(rows: QuerySet[Member], _: str, email: str) -> QuerySet[Member]:
    return rows.filter(members.with_email(email))


class Members(Managed):
    """A tenant's people, and the invitations that nobody has accepted. Creating one invites."""

    queryset = Member.objects.select_related("tenant", "user__unprovenemail")
    tenants_may = "write"
    filters = {"tenant": "tenant__name", "role": "role", "email": CharFilter(method=_with_email)}
    refusal = (
        "This needs a token that one of the tenant's owners made, or a hoster's with rights over members."
    )
    shown_once = ("invitation_url", "mail")
    invitation: members.Invitation | None = None

    def get_queryset(self) -> Any:
        rows = super().get_queryset()
        return members.seen_by(self.caller, rows) if self.caller else rows

    def get_serializer_class(self) -> type[MemberSerializer]:
        return InvitationSerializer if self.action in ("create", "invite") else MemberSerializer

    def create(self, request: Request) -> Response:
        return self._with_mail(super().create(request))

    def perform_destroy(self, member: Member) -> None:
        members.remove(member, by=self.caller)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def invite(self, request: Request, id: str) -> Response:
        """Make and mail a new link for an invitation. The earlier one stops working."""
        self.invitation = members.invite_again(self.get_object(), by=self.caller)
        return self._with_mail(self.shown(self.invitation.member))

    def _with_mail(self, response: Response) -> Response:
        """The mail leaves once the invitation is committed, which can be after the answer was put together."""
        if self.invitation and response.data["invitation_url"]:
            response.data["mail"] = self.invitation.mail
            if self.invitation.mail in (Delivery.FAILED, Delivery.LIMITED):
                self.warnings.append(self.invitation.mail_report)
        return response
