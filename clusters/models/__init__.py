from clusters.models.clusters import (
    Authority,
    ClassFallback,
    Cluster,
    Mode,
    ServiceType,
    default_exempt_namespaces,
    default_schedulers,
    new_webhook_secret,
)
from clusters.models.mirror import Feed, Mirrored
from clusters.models.namespaces import Kubeconfig, Namespace, NamespaceJob
from clusters.models.passes import Health, PassState

__all__ = [
    "Authority",
    "ClassFallback",
    "Cluster",
    "Feed",
    "Health",
    "Kubeconfig",
    "Mirrored",
    "Mode",
    "Namespace",
    "NamespaceJob",
    "PassState",
    "ServiceType",
    "default_exempt_namespaces",
    "default_schedulers",
    "new_webhook_secret",
]
