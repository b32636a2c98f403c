"""The page behind an invitation's link."""

from typing import Any

from django import forms
from django.contrib import auth, messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.debug import sensitive_post_parameters

from controlplane.console import fields
from controlplane.console.entrances import dead_end
from controlplane.console.entrances.password import log_in
from controlplane.console.viewer import Viewer
from core.errors import Refusal
from tenants import invitations, tokens
from tenants.models import Member
from tenants.roles import PURPOSES, MemberRole

SESSION_KEY = "invitation"
ANOTHER_OPENED = (
    "You have opened another invitation meanwhile. This is that one: check it, and send the form again."
)


@sensitive_post_parameters()
def respond(request: HttpRequest) -> HttpResponse:
    if "key" in request.GET:
        # No page is shown at the link itself, so none can pass it on as a Referer.
        request.session[SESSION_KEY] = tokens.digest(request.GET["key"].strip())
        return redirect("admin:invitation")
    digest = request.session.get(SESSION_KEY, "")
    try:
        invitation = invitations.find(digest)
    except Refusal as refusal:
        return dead_end.show(request, "This link doesn't work", refusal.message, 410)
    if "log_out" in request.POST:
        auth.logout(request)
        request.session[SESSION_KEY] = digest
        return redirect("admin:invitation")

    user = request.user if isinstance(request.user, User) else None
    if user:
        try:
            invitations.refuse_unless_for(user, invitation)
        except Refusal as refusal:
            return _page(request, invitation, refusal.status, obstacle=refusal.message)
    elif invitations.has_account(invitation):
        return _page(request, invitation, must_log_in=True)

    form = forms.Form(request.POST if request.method == "POST" else None)
    form.fields.update({} if user else fields.new_password("Password"))
    if form.is_valid() and request.POST.get("invitation", str(invitation.pk)) != str(invitation.pk):
        form.add_error(None, ANOTHER_OPENED)
    if form.is_valid():
        try:
            return _accept(request, user, digest, form.cleaned_data)
        except Refusal as refusal:
            fields.show_refusal(form, refusal)
    return _page(request, invitation, form=form)


def _accept(request: HttpRequest, user: User | None, digest: str, typed: dict[str, Any]) -> HttpResponse:
    if user:
        member = invitations.accept_as(user, digest)
    else:
        member = invitations.accept_with_new_account(digest, fields.pop_password(typed))
        assert member.user
        log_in(request, member.user)
    request.session.pop(SESSION_KEY, None)
    Viewer.switch(request, member.tenant_id)
    messages.success(
        request, f"You have joined {member.tenant} as {member.role}. Your login is {member.user}."
    )
    return redirect("admin:index")


def _page(request: HttpRequest, invitation: Member, status: int = 200, **context: Any) -> TemplateResponse:
    purpose = PURPOSES[MemberRole(invitation.role)]
    context |= {"title": "Invitation", "invitation": invitation, "purpose": purpose}
    return TemplateResponse(request, "admin/invitation.html", context, status=status)
