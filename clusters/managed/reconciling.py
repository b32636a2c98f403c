"""Keeping one cluster's managed namespaces as they should be, and ending the kubeconfigs that are over."""

from collections import defaultdict
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from clusters import kube, matching, rights
from clusters.kube import Conflicting, Forbidden, KubeError, Unreachable, connection, resource_of
from clusters.kube.resources import NETWORK_POLICIES, RESOURCE_QUOTAS, ROLE_BINDINGS, SERVICE_ACCOUNTS
from clusters.managed import kubeconfigs, manifests
from clusters.models import Kubeconfig, Namespace, NamespaceJob
from clusters.objects import Json, names
from clusters.objects.reading import dig, messages
from clusters.objects.reading.paths import is_terminating
from core.jobs import Clock
from core.leases import Lease
from tenants import events

WHILE_UNSETTLED, WITHOUT_NAMESPACES = timedelta(seconds=2), timedelta(hours=1)
WHILE_FAILING = timedelta(seconds=10)
# What grants access comes first, since it is removed in this order.
KINDS = (
    (kube.SECRETS, names.ACCESS_NAMESPACE),
    (ROLE_BINDINGS, ""),
    (SERVICE_ACCOUNTS, names.ACCESS_NAMESPACE),
    (NETWORK_POLICIES, ""),
    (RESOURCE_QUOTAS, ""),
)

Key = tuple[kube.Resource, str, str]


def run(job: NamespaceJob, lease: Lease, clock: Clock) -> timedelta:
    managed = job.cluster.namespaces.filter(managed=True)
    kubeconfigs.end_unbacked(Kubeconfig.objects.filter(namespace__cluster=job.cluster))
    try:
        _Reconciler(job, lease).run()
    except Forbidden:
        said = rights.explain([rights.MANAGED_NAMESPACES], job.cluster.name)
        for namespace in managed.all():
            _store(namespace, "MissingRights", said)
        return WHILE_FAILING
    except (KubeError, ImproperlyConfigured):
        # Not knowing changes no status. The cluster's own health tells the hoster.
        return WHILE_FAILING
    if managed.filter(reason=Namespace.QUEUED).exists() and job.cluster.is_enforced:
        return WHILE_UNSETTLED
    return timedelta(seconds=settings.GPUPLANE_FULL_PASS_SECONDS) if managed.exists() else WITHOUT_NAMESPACES


class _Reconciler:
    def __init__(self, job: NamespaceJob, lease: Lease) -> None:
        self.cluster, self.lease, self.api = job.cluster, lease, connection.connect(job.cluster)
        # Listed before the rows are read: an object is made after its row, so none is taken for a leftover.
        self.live: dict[Key, Json] = {
            (kind, found["metadata"]["namespace"], found["metadata"]["name"]): found
            for kind, scope in KINDS
            for found in self.api.list(kind, scope, labelSelector=names.MANAGED_NAMESPACE)
        }

    def run(self) -> None:
        assigned, own = list(self.cluster.namespaces.select_related("tenant")), defaultdict(set)
        for namespace in assigned:
            own[namespace.tenant_id].add(namespace.name)
        wanted = {
            each: manifests.of_namespace(each, own[each.tenant_id] | self.cluster.all_exempt_namespaces)
            for each in assigned
            if each.managed
        }
        anchors = map(manifests.anchor_of, Kubeconfig.objects.filter(namespace__cluster=self.cluster))
        kept = {_key(obj) for objects in (anchors, *wanted.values()) for obj in objects}
        for key, found in self.live.items():
            if key not in kept:
                self.lease.renew()
                self.api.delete(key[0], key[2], key[1], uid=found["metadata"]["uid"])
        if wanted and self.cluster.is_enforced:
            present = {found["metadata"]["name"]: found for found in self.api.list(kube.NAMESPACES)}
            for namespace, objects in wanted.items():
                _store(namespace, *self._converge(namespace, present.get(namespace.name), objects))

    def _converge(self, namespace: Namespace, live: Json | None, objects: list[Json]) -> tuple[str, str]:
        """Returns the namespace's reason and message."""
        if live is None or is_terminating(live):
            return Namespace.QUEUED, "It is about to be created."
        try:
            self._secure(live)
            for obj in objects:
                self._write(obj)
        except Unreachable:
            raise
        except Conflicting:
            # An object changed under us, and the next run sees how.
            return namespace.reason, namespace.message
        except KubeError as error:
            return "Refused", f"Kubernetes says: {messages.cleaned(str(error))}"
        return "", ""

    def _secure(self, live: Json) -> None:
        if dig(live, "metadata", "labels", manifests.POD_SECURITY) not in manifests.SAFE_LEVELS:
            self.lease.renew()
            labels = {manifests.POD_SECURITY: manifests.SAFE_LEVELS[0]}
            self.api.patch(kube.NAMESPACES, live["metadata"]["name"], "", {"metadata": {"labels": labels}})

    def _write(self, obj: Json) -> None:
        # A listing's items have no kind.
        content = {field: value for field, value in obj.items() if field not in ("apiVersion", "kind")}
        live = self.live.get(_key(obj), {})
        # An added selector would narrow a policy, so a spec must be equal.
        if not (matching.is_within(content, live) and live.get("spec") == obj.get("spec")):
            self.lease.renew()
            self.api.put(obj)


def _key(obj: Json) -> Key:
    return resource_of(obj), obj["metadata"]["namespace"], obj["metadata"]["name"]


def _store(namespace: Namespace, reason: str, message: str) -> None:
    if (namespace.reason, namespace.message) == (reason, message):
        return
    is_stored = Namespace.objects.filter(pk=namespace.pk, managed=True).update(reason=reason, message=message)
    if is_stored and reason not in (namespace.reason, Namespace.QUEUED):
        events.record(namespace, reason or "Ready", message or "It is set up for its tenant.")
