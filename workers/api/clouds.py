from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.fields import validate_name
from tenants.api.serializers import Money, Reference, RowSerializer, Strict
from tenants.api.views import ByName, Deletable, Managed, Readable
from workers.api.machines import MachineSerializer
from workers.clouds import credentials
from workers.machines.orphans import disposal
from workers.models import CloudCredential, MachinePool, Orphan


class CloudCredentialSerializer(RowSerializer):
    token = serializers.CharField(write_only=True, required=False, help_text="For DigitalOcean.")
    keys = serializers.DictField(
        child=serializers.CharField(),
        write_only=True,
        required=False,
        help_text="For EC2: access_key_id and secret_access_key.",
    )

    class Meta:
        model = CloudCredential
        fields = [
            *("id", "name", "provider", "token", "keys", "endpoint", "allowed_regions"),
            *("account", "regions", "tested_at", "error", "created_at"),
        ]

    def create(self, values: dict[str, Any]) -> CloudCredential:
        secrets = _pop_secrets(values)
        return credentials.create(**values, secrets=secrets, actor=self.caller.actor)

    def update(self, credential: CloudCredential, values: dict[str, Any]) -> CloudCredential:
        secrets = _pop_secrets(values)
        return credentials.update(credential, values, secrets=secrets, actor=self.caller.actor)


def _pop_secrets(values: dict[str, Any]) -> dict[str, str]:
    return (
        {"token": values.pop("token"), **values.pop("keys", {})}
        if "token" in values
        else values.pop("keys", {})
    )


class RegionQuery(serializers.Serializer[Any]):
    region = serializers.CharField(validators=[validate_name])


def _region(request: Request) -> str:
    query = RegionQuery(data=request.query_params)
    query.is_valid(raise_exception=True)
    return query.validated_data["region"]


class SizeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    gpus = serializers.IntegerField()
    gpu_vendor = serializers.CharField()
    gpu_model = serializers.CharField()
    cpus = serializers.IntegerField()
    memory_mib = serializers.IntegerField()
    architecture = serializers.CharField()
    price_per_hour = Money(allow_null=True, help_text="In USD.")
    spot_price_per_hour = Money(allow_null=True, help_text="In USD, in the dearest zone.")


class Sizes(serializers.Serializer[Any]):
    results = SizeSerializer(many=True)


class ImageSerializer(serializers.Serializer[Any]):
    reference = serializers.CharField(help_text="What a pool's `image` takes.")
    name = serializers.CharField()
    distribution = serializers.CharField()
    architecture = serializers.CharField()


class Images(serializers.Serializer[Any]):
    results = ImageSerializer(many=True)


@extend_schema_view(
    destroy=extend_schema(parameters=[OpenApiParameter("force", bool, description="Forget its orphans.")])
)
class CloudCredentials(ByName, Managed):
    """Access to a cloud account. Its secrets are stored encrypted and never shown again."""

    queryset = CloudCredential.objects.all()
    serializer_class = CloudCredentialSerializer
    filters = {"name": "name", "provider": "provider"}

    def perform_destroy(self, credential: CloudCredential) -> None:
        credentials.delete(credential, actor=self.caller.actor, force=self.flag("force"))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Ask the provider now. `error` is empty if the credential works."""
        return self.shown(credentials.test(self.get_object()))

    @extend_schema(parameters=[RegionQuery], responses=Sizes)
    @action(["GET"], detail=True)
    def sizes(self, request: Request, name: str) -> Response:
        """The sizes with GPUs that the provider sells in a region, with their prices."""
        return Response(Sizes({"results": credentials.sizes(self.get_object(), _region(request))}).data)

    @extend_schema(parameters=[RegionQuery], responses=Images)
    @action(["GET"], detail=True)
    def images(self, request: Request, name: str) -> Response:
        """The Ubuntu and Debian images that the provider lists in a region."""
        listed = credentials.images(self.get_object(), _region(request))
        return Response(Images({"results": listed or []}).data)


class OrphanSerializer(RowSerializer):
    class Meta:
        model = Orphan
        fields = read_only_fields = [
            *("id", "credential", "kind", "name", "external_id", "region"),
            *("found_at", "protected", "condemned", "message"),
        ]


class Adoption(Strict):
    pool = Reference(queryset=MachinePool.objects.all())


@extend_schema_view(
    destroy=extend_schema(
        parameters=[OpenApiParameter("force", bool, description="Whatever is on its Node.")]
    )
)
class Orphans(Readable, Deletable):
    """Cloud resources that carry this installation's tag and belong to no machine."""

    queryset = Orphan.objects.select_related("credential")
    serializer_class = OrphanSerializer
    filters = {"name": "name", "credential": "credential__name", "kind": "kind"}

    def perform_destroy(self, orphan: Orphan) -> None:
        disposal.delete(orphan, actor=self.caller.actor, force=self.flag("force"))

    @extend_schema(request=Adoption, responses=MachineSerializer)
    @action(["POST"], detail=True)
    def adopt(self, request: Request, id: str) -> Response:
        """Make an instance a machine of a pool, with its volumes and key."""
        machine = disposal.adopt(self.get_object(), **self.parsed(Adoption), actor=self.caller.actor)
        return Response(MachineSerializer(machine, context=self.get_serializer_context()).data)
