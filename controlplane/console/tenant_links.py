"""A link may lead a person who has several tenants into another than the one that they are in."""

from collections.abc import Callable, Sequence

from django.contrib import messages
from django.db.models import Model
from django.http import HttpRequest

from controlplane.console.viewer import Viewer, is_refresh


def follow(request: HttpRequest, find_row: Callable[[], Sequence[Model]] | None) -> None:
    """Moves them to the tenant that has the request's row or, without a row, to the one that it names.

    `find_row` looks for the row in the tenant that they are acting in.
    """
    viewer = Viewer.of(request)
    if len(viewer.users_reach.tenant_ids) < 2 or (find_row and find_row()):
        return
    named = request.POST.get("tenant") or request.GET.get("tenant")
    for other in viewer.memberships:
        if other == viewer.membership:
            continue
        Viewer.act_in(request, other.tenant_id)
        if find_row() if find_row else named in (str(other.tenant_id), other.tenant.name):
            # A page that refreshes itself in another tab must not move the one that is in use.
            if not is_refresh(request):
                Viewer.switch(request, other.tenant_id)
                messages.info(request, f"You are in {other.tenant} now.")
            return
    Viewer.act_in(request, viewer.acting_in)
