"""The view set and the mixins that routes are built from."""

from collections.abc import Callable
from typing import Any, Literal, cast

from django.db.models import Model
from rest_framework import mixins, serializers, status
from rest_framework.exceptions import PermissionDenied
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from core.errors import Invalid
from core.fields import DNS_LABEL
from tenants import records
from tenants.api import idempotency, warnings
from tenants.api.access import HOSTERS_ONLY, Caller

DRY_RUN_HEADERS = {"Dry-Run": "true"}

# Makes a change, and returns the body of the answer.
Write = Callable[[], dict[str, Any]]


class Flags(serializers.Serializer[Any]):
    dry_run = serializers.BooleanField(default=False)
    confirm = serializers.BooleanField(default=False)
    force = serializers.BooleanField(default=False)


class Route(GenericViewSet[Any]):
    """Closed to tenants, and scoped to their own rows, until a subclass says otherwise."""

    tenants_may: Literal["nothing", "read", "write"] = "nothing"
    # Set by an action that makes an object of this model, and that tenants may take.
    makes: type[Model] | None = None
    # What a token that lacks the permission is told, if not that its maker lacks it.
    refusal = ""
    # The lookup from a row to its tenant's id. None means that every tenant sees every row.
    tenant_field: str | None = "tenant"
    filters: dict[str, Any] = {}
    # The actions that take `filters`, each with its other parameters.
    listings: dict[str, tuple[str, ...]] = {"list": ("page_size", "cursor")}
    dry_runs: tuple[str, ...] = ("create",)
    newest_first = False
    lookup_field = "id"
    lookup_value_regex = "[0-9a-fA-F-]{32,36}"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Sent with the answer, unless that is a refusal.
        self.warnings: list[str] = []
        self._has_parsed_body = False

    @property
    def caller(self) -> Caller:
        return cast(Caller, self.request.auth)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.action in self.listings:
            # Filtering by a hidden field would reveal it.
            hidden = getattr(self.get_serializer_class().Meta, "hoster_fields", ())  # type: ignore[attr-defined]
            filters = [name for name in self.filters if not (self.caller.tenant and name in hidden)]
            self.refuse_parameters_but(*filters, *self.listings[self.action])
        elif self.action and request.method not in SAFE_METHODS:
            if "dry_run" in request.query_params and self.action not in self.dry_runs:
                raise Invalid("dry_run", "This request has no dry run. Nothing was done.", "unknown")
            self.refuse_parameters_but(*Flags().fields)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if request.method not in SAFE_METHODS and status.is_success(response.status_code):
            if not (self._has_parsed_body or self.action in ("create", "update", "partial_update")):
                self.warnings += warnings.about_unread_body(request)
            warnings.add_to(response, self.warnings)
        return super().finalize_response(request, response, *args, **kwargs)

    def refuse_parameters_but(self, *known: str) -> None:
        """Dropped in silence, a misspelt filter would list everything, and a misspelt dry run would be real."""
        for name, values in self.request.query_params.lists():
            if name not in known:
                raise Invalid(name, f"There is no such parameter. Use {', '.join(known)}.", "unknown")
            if len(set(values)) > 1:
                raise Invalid(name, "Give this parameter once.")

    def refuse_tenants(self) -> None:
        """For what only hosters may do on a route that tenants may write to."""
        if not self.caller.sees_fleet:
            raise PermissionDenied(HOSTERS_ONLY)

    def flag(self, name: str) -> bool:
        flags = Flags(data=self.request.query_params.dict())
        flags.is_valid(raise_exception=True)
        return bool(flags.validated_data[name])

    def get_queryset(self) -> Any:
        queryset = super().get_queryset()
        # There is no caller while the schema is made.
        return self.caller.own(queryset, self.tenant_field) if self.caller and self.tenant_field else queryset

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "caller": getattr(self.request, "auth", None)}

    def parsed(self, serializer: type[serializers.Serializer[Any]]) -> dict[str, Any]:
        """The body of an action, validated."""
        self._has_parsed_body = True
        body = serializer(data=self.request.data, context=self.get_serializer_context())
        body.is_valid(raise_exception=True)
        return dict(body.validated_data)

    def once(self, write: Write, shown_once: tuple[str, ...] = ()) -> Response:
        """With an `Idempotency-Key`, a retry gets the first answer, with null in the fields that are `shown_once`."""
        return self.prepared_once(lambda: write, shown_once)

    def prepared_once(self, prepare: Callable[[], Write], shown_once: tuple[str, ...] = ()) -> Response:
        """As `once`, for a write that first asks a cluster or a cloud. `prepare` runs outside the transaction."""
        request = self.request
        if not (key := request.headers.get(idempotency.HEADER)):
            return Response(prepare()())

        def with_warnings() -> Write:
            write = prepare()
            # They are stored with the answer, so that a replay has them too.
            return lambda: {**write(), warnings.FIELD: self.warnings}

        answer, is_replay = idempotency.once(
            self.caller, key, [request.path, request.data], with_warnings, shown_once
        )
        self.warnings = answer.pop(warnings.FIELD, [])
        return Response(answer, headers={"Idempotent-Replayed": "true"} if is_replay else {})

    def rehearsed(self, write: Write) -> Response:
        """The answer of a dry run."""
        with records.rehearsal():
            return Response(write(), headers=DRY_RUN_HEADERS)

    def shown(self, row: Any) -> Response:
        """The answer of an action: the row as it is now."""
        return Response(self.get_serializer(self.get_queryset().filter(pk=row.pk).first() or row).data)


class Readable(mixins.ListModelMixin, mixins.RetrieveModelMixin, Route):
    pass


class ByName(Route):
    lookup_field = "name"
    lookup_value_regex = DNS_LABEL


class Creatable(Route):
    shown_once: tuple[str, ...] = ()

    def create(self, request: Request) -> Response:
        if self.flag("dry_run"):
            write = self._prepare(dry_run=True)
            return self.rehearsed(lambda: write() | dict.fromkeys(self.shown_once))
        response = self.prepared_once(self._prepare, self.shown_once)
        response.status_code = status.HTTP_201_CREATED
        return response

    def consult(self, values: dict[str, Any]) -> None:
        """The place for a create's calls to a cluster or a cloud: no transaction is open. It may change `values`."""

    def warnings_about(self, created: Any) -> list[str]:
        return []

    def _prepare(self, dry_run: bool = False) -> Write:
        context = self.get_serializer_context() | {"dry_run": dry_run}
        serializer = self.get_serializer(data=self.request.data, context=context)
        serializer.is_valid(raise_exception=True)
        self.consult(serializer.validated_data)

        def write() -> dict[str, Any]:
            self.warnings += self.warnings_about(serializer.save())
            return dict(serializer.data)

        return write


class Editable(mixins.UpdateModelMixin, Route):
    pass


class Deletable(Route):
    def destroy(self, request: Request, **lookup: str) -> Response:
        row = self.get_object()
        pk = row.pk
        self.perform_destroy(row)
        lingers = self.get_queryset().filter(pk=pk).exists()
        return Response(status=status.HTTP_202_ACCEPTED if lingers else status.HTTP_204_NO_CONTENT)

    def perform_destroy(self, row: Any) -> None:
        records.delete(row, actor=self.caller.actor)


class Managed(Readable, Creatable, Editable, Deletable):
    pass
