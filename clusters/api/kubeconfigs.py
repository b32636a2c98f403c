from typing import Any

from rest_framework import serializers

from clusters.managed import kubeconfigs
from clusters.models import Kubeconfig
from tenants import tokens
from tenants.api.serializers import RowSerializer, Strict
from tenants.api.views import Deletable, Readable


class KubeconfigRequest(Strict):
    seconds = serializers.IntegerField(
        min_value=kubeconfigs.LEAST_SECONDS,
        max_value=kubeconfigs.MOST_SECONDS,
        default=kubeconfigs.USUAL_SECONDS,
        help_text="How long it is valid.",
    )


class FetchedKubeconfig(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    expires_at = serializers.DateTimeField()
    kubeconfig = serializers.CharField(allow_null=True, help_text="The file. Shown once: null in a replay.")


class KubeconfigSerializer(RowSerializer):
    cluster = serializers.CharField(source="namespace.cluster.name", read_only=True)
    made_by = serializers.CharField(source="maker", read_only=True, allow_null=True)

    class Meta:
        model = Kubeconfig
        fields = ["id", "tenant", "cluster", "namespace", "made_by", "token", "created_at", "expires_at"]


class Kubeconfigs(Readable, Deletable):
    """Those that were fetched at `namespaces/` and are still valid. Deleting one revokes it."""

    queryset = Kubeconfig.objects.select_related("tenant", "namespace__cluster", "token")
    serializer_class = KubeconfigSerializer
    tenants_may = "write"
    filters = {
        "tenant": "tenant__name",
        "cluster": "namespace__cluster__name",
        "namespace": "namespace__name",
        "token": "token__name",
    }

    def get_queryset(self) -> Any:
        rows = kubeconfigs.valid(super().get_queryset())
        return tokens.seen_by(self.caller, rows) if self.caller else rows

    def perform_destroy(self, kubeconfig: Kubeconfig) -> None:
        kubeconfigs.revoke(kubeconfig, actor=self.caller.actor)
