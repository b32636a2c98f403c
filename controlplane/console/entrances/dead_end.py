"""The page that tells someone why they didn't get in."""

from django.conf import settings
from django.http import HttpRequest
from django.template.response import TemplateResponse


def show(request: HttpRequest, title: str, message: str, status: int) -> TemplateResponse:
    context = {"title": title, "message": message, "support": settings.GPUPLANE_SUPPORT}
    return TemplateResponse(request, "admin/dead_end.html", context, status=status)
