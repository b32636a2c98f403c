"""A person's own tenants: switching between them, and leaving one. Every role may do both."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.http import require_POST

from controlplane.console.pages.members import consequences_of_removal
from controlplane.console.pages.users import with_what_ended
from controlplane.console.viewer import Viewer
from core.errors import Refusal
from tenants import members, users
from tenants.models import Member


@require_POST
def switch(request: HttpRequest, tenant_id: UUID) -> HttpResponse:
    Viewer.switch(request, _membership(request, tenant_id).tenant_id)
    return redirect("admin:index")


def leave(request: HttpRequest, tenant_id: UUID, context: dict[str, Any]) -> HttpResponse:
    member, refused = _membership(request, tenant_id), ""
    if request.method == "POST":
        try:
            ended = members.remove(member, by=Viewer.of(request))
        except Refusal as refusal:
            refused = refusal.message
        else:
            messages.success(request, with_what_ended(f"You have left {member.tenant}.", users.Ended(ended)))
            return redirect("admin:index")
    context |= {
        "title": f"Leave {member.tenant}",
        "effect": consequences_of_removal(member),
        "refused": refused,
    }
    return TemplateResponse(request, "admin/leave.html", context)


def _membership(request: HttpRequest, tenant_id: UUID) -> Member:
    for member in Viewer.of(request).memberships:
        if member.tenant_id == tenant_id:
            return member
    raise Http404
