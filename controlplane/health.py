"""Probes for a load balancer or a kubelet."""

from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse


def alive(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", content_type="text/plain")


def ready(request: HttpRequest) -> HttpResponse:
    """Redis is not needed: without it, orders are still taken and pods still admitted."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM clusters_cluster LIMIT 1")
    except DatabaseError:
        return HttpResponse(
            "The database is unreachable or not migrated.\n", content_type="text/plain", status=503
        )
    return alive(request)
