"""Short-lived kubeconfigs for managed namespaces. Only the fact that one was fetched is stored."""

import base64
from datetime import datetime, timedelta

import yaml
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from clusters import kube
from clusters.kube import Kube, KubeError, connection
from clusters.kube.resources import SERVICE_ACCOUNTS
from clusters.managed import manifests
from clusters.models import Kubeconfig, Namespace, NamespaceJob
from clusters.objects import names
from core.errors import Conflict, Unavailable
from tenants import events, records
from tenants.callers import Caller

# Kubernetes issues no token for less than the least.
LEAST_SECONDS, USUAL_SECONDS, MOST_SECONDS = 600, 8 * 3600, 24 * 3600
MOST_PER_NAMESPACE = 200


def issue(namespace: Namespace, *, by: Caller, seconds: int = USUAL_SECONDS) -> tuple[Kubeconfig, str]:
    """Returns the row and the file, which can't be had again. It calls the cluster: use it outside a transaction."""
    _refuse_unless_ready(namespace)
    # The row comes first, so that whatever a crash leaves in the cluster is found and ends with it.
    row = _record(namespace, by, seconds)
    try:
        api = connection.connect(namespace.cluster)
        token, expires_at = _token_for(api, row, seconds)
    except KubeError as error:
        row.delete()
        events.record(namespace, "KubeconfigFailed", "No kubeconfig was issued.", detail=str(error))
        raise Unavailable(
            "cluster_error", "The cluster didn't issue a kubeconfig. Try again, or tell your hoster."
        ) from None
    row.expires_at = min(row.expires_at, expires_at)
    Kubeconfig.objects.filter(pk=row.pk).update(expires_at=row.expires_at)
    events.record(row, "Created", f"Fetched, for {namespace}.", actor=by.actor)
    return row, _file(namespace, api, token)


def revoke(kubeconfig: Kubeconfig, *, actor: str) -> None:
    records.delete(kubeconfig, actor=actor, reason="Revoked")


def valid(rows: QuerySet[Kubeconfig]) -> QuerySet[Kubeconfig]:
    return rows.filter(expires_at__gt=timezone.now())


def end_unbacked(rows: QuerySet[Kubeconfig]) -> None:
    """A kubeconfig lives for as long as whoever fetched it could fetch another."""
    rows.filter(expires_at__lte=timezone.now()).delete()
    for row in rows.exclude(made_by=None).select_related("made_by", "namespace", "tenant"):
        assert row.made_by
        maker = Caller.in_tenant(row.made_by, row.tenant_id)
        if not maker.may("add", Kubeconfig, row.tenant_id):
            with transaction.atomic():
                events.record(row, "Revoked", "Revoked, because whoever fetched it lost their access.")
                row.delete()


def _refuse_unless_ready(namespace: Namespace) -> None:
    cluster = namespace.cluster
    if not namespace.managed:
        message = (
            f"{namespace} is not a managed namespace. Ask your hoster to make it one, or for a kubeconfig."
        )
        raise Conflict("not_managed", message)
    if reason := namespace.holdup:
        raise Conflict("not_ready", f"{namespace} isn't ready yet ({reason}). {namespace.message}".strip())
    if cluster.credentials and connection.credentials_of(cluster).in_cluster and not cluster.tenant_api_url:
        message = (
            f"The hoster must first set the tenant_api_url of {cluster}: where tenants reach its API server."
        )
        raise Conflict("no_address", message)


@transaction.atomic
def _record(namespace: Namespace, by: Caller, seconds: int) -> Kubeconfig:
    if not Namespace.objects.select_for_update(no_key=True).filter(pk=namespace.pk, managed=True).first():
        raise Conflict("gone", f"{namespace} has just stopped being managed.")
    now = timezone.now()
    if valid(namespace.kubeconfigs.all()).count() >= MOST_PER_NAMESPACE:
        message = f"{namespace} has {MOST_PER_NAMESPACE} kubeconfigs that are still valid. Use or revoke one."
        raise Conflict("too_many", message)
    ends = filter(None, (now + timedelta(seconds=seconds), by.token.expires_at if by.token else None))
    NamespaceJob.wake(namespace.cluster_id)
    return Kubeconfig.objects.create(
        namespace=namespace, tenant=namespace.tenant, made_by=by.user, token=by.token, expires_at=min(ends)
    )


def _token_for(api: Kube, row: Kubeconfig, seconds: int) -> tuple[str, datetime]:
    anchor = api.create(kube.SECRETS, manifests.anchor_of(row))["metadata"]
    bound_to = {"apiVersion": "v1", "kind": "Secret", "name": anchor["name"], "uid": anchor["uid"]}
    path = SERVICE_ACCOUNTS.path(manifests.account_name(row.namespace), names.ACCESS_NAMESPACE, "token")
    issued = api.request("POST", path, {"spec": {"expirationSeconds": seconds, "boundObjectRef": bound_to}})
    return issued["status"]["token"], datetime.fromisoformat(issued["status"]["expirationTimestamp"])


def _file(namespace: Namespace, api: Kube, token: str) -> str:
    cluster, own = namespace.cluster, api.configuration
    server = {"server": cluster.tenant_api_url or own.host}
    if authority := api.authority:
        server["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    if own.tls_server_name and not cluster.tenant_api_url:
        server["tls-server-name"] = own.tls_server_name
    name = f"{namespace}@{cluster}"
    context = {"cluster": cluster.name, "user": name, "namespace": namespace.name}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster.name, "cluster": server}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": context}],
        "current-context": name,
    }
    return yaml.safe_dump(config, sort_keys=False)
