"""Adding a cluster, and giving one new credentials."""

import re
from typing import Any

from django.db import transaction

from clusters import kube, namespaces, pass_state
from clusters.enrolment import account
from clusters.kube import Kube, KubeError
from clusters.kube.connection import Credentials
from clusters.mirror import KINDS, rights_watch
from clusters.models import Cluster, Feed, NamespaceJob, PassState, new_webhook_secret
from core.encryption import Sealed
from core.errors import Conflict, Invalid
from tenants import events, records

OLDEST_VERSION = (1, 30)
ACCESS_FIELDS = ("server", "username", "identity", "credentials")


def add(
    name: str, *, actor: str, operator: Kube | None = None, in_cluster: bool = False, **values: Any
) -> Cluster:
    """With neither `operator` nor `in_cluster`, the cluster waits for `renew` to give it credentials."""
    cluster = Cluster(name=name, webhook_secret=Sealed.of(new_webhook_secret()), **values)
    _refuse_taken(name)
    if operator or in_cluster:
        _authenticate(cluster, operator)
    with transaction.atomic():
        records.create(cluster, actor=actor, message=f"Added in {cluster.mode} mode.")
        PassState.objects.create(cluster=cluster)
        Feed.objects.bulk_create(Feed(cluster=cluster, kind=kind.name) for kind in KINDS)
        pass_state.request_pass(cluster.pk)
    return cluster


def sign_in(name: str, operator: Kube) -> dict[str, Any]:
    """The part of `add` that calls the cluster, for a caller that adds inside a transaction. Returns its values."""
    _refuse_taken(name)
    _authenticate(cluster := Cluster(name=name), operator)
    return {field: getattr(cluster, field) for field in ACCESS_FIELDS}


def renew(cluster: Cluster, *, actor: str, operator: Kube | None = None) -> Cluster:
    """Brings the account's permissions up to date and stores its token. No `operator` means in-cluster."""
    _authenticate(cluster, operator)
    with transaction.atomic():
        cluster.save(update_fields=ACCESS_FIELDS)
        if operator:
            # The account has just been given them all.
            rights_watch.record(cluster, [])
        events.record(cluster, "CredentialsRenewed", f"Now connects as {cluster.username}.", actor=actor)
        pass_state.request_pass(cluster.pk, full=True)
    return cluster


@transaction.atomic
def update(cluster: Cluster, values: dict[str, Any], *, actor: str) -> Cluster:
    namespaces.refuse_exempting_owned(cluster, values.get("exempt_namespaces", []))
    records.update(cluster, values, actor=actor, fixed=["name"])
    if cluster.namespaces.filter(managed=True).exists():
        NamespaceJob.wake(cluster.pk)
    pass_state.request_pass(cluster.pk)
    return cluster


def version_problem(api: Kube) -> str:
    version = api.request("GET", "/version").get("gitVersion", "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_VERSION:
        return ""
    return f"Kubernetes {version} is too old. Admission policies need {'.'.join(map(str, OLDEST_VERSION))} or later."


def _refuse_taken(name: str) -> None:
    if Cluster.objects.filter(name=name).exists():
        raise Conflict("name_taken", f"The cluster {name} already exists.", "name")


def _authenticate(cluster: Cluster, operator: Kube | None) -> None:
    own = Credentials(in_cluster=True)
    try:
        api = operator or own.connect()
        if problem := version_problem(api):
            raise Invalid("kubeconfig", problem)
        identity = api.get(kube.NAMESPACES, "kube-system")["metadata"]["uid"]
        if twin := Cluster.objects.filter(identity=identity).exclude(pk=cluster.pk).first():
            raise Conflict("in_use", f"That cluster is already enrolled as {twin}.", "kubeconfig")
        if cluster.identity not in (None, identity):
            raise Conflict("in_use", f"{cluster} is another cluster. Choose a new name.", "kubeconfig")
        credentials = account.create(operator) if operator else own
        cluster.username = account.username(credentials.connect())
    except KubeError as error:
        raise Invalid("kubeconfig", f"Can't set up gpuplane's service account: {error}") from None
    cluster.identity = identity
    cluster.server = api.configuration.host
    cluster.credentials = credentials.sealed()
