from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import IntegerField, Serializer, UUIDField
from rest_framework.utils.urls import replace_query_param

DEFAULT_SIZE = 100
MAX_SIZE = 1000


class PageQuery(Serializer[Any]):
    page_size = IntegerField(min_value=1, default=DEFAULT_SIZE)
    cursor = UUIDField(required=False)


class IdPagination(BasePagination):
    """Pages by id, which sorts by time: no page counts rows, and none skips or repeats one."""

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        query = PageQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        size = min(query.validated_data["page_size"], MAX_SIZE)
        rows = list(_after(queryset, query.validated_data.get("cursor"), view.newest_first)[: size + 1])
        self.next = None
        if len(rows) > size:
            self.next = replace_query_param(request.build_absolute_uri(), "cursor", str(rows[size - 1].pk))
        return rows[:size]

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.next})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "object",
            "required": ["results", "next"],
            "properties": {"results": schema, "next": {"type": "string", "nullable": True}},
        }

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        size = {"type": "integer", "minimum": 1, "maximum": MAX_SIZE, "default": DEFAULT_SIZE}
        return [
            {"name": "page_size", "in": "query", "schema": size},
            {"name": "cursor", "in": "query", "schema": {"type": "string", "format": "uuid"}},
        ]


def _after(queryset: QuerySet[Any], cursor: UUID | None, newest_first: bool) -> QuerySet[Any]:
    if cursor:
        queryset = queryset.filter(pk__lt=cursor) if newest_first else queryset.filter(pk__gt=cursor)
    return queryset.order_by("-pk" if newest_first else "pk")
