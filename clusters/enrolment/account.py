"""gpuplane's service account in a cluster: making it, checking it and removing it."""

import base64
import time

from clusters import kube, rights
from clusters.kube import Kube, KubeError, Resource
from clusters.kube.connection import Credentials
from clusters.kube.resources import CLUSTER_ROLES, RBAC
from clusters.objects import Json, names
from clusters.objects.reading import dig
from clusters.objects.reading.paths import is_terminating

NAME = "gpuplane-agent"
NAMESPACE = "kube-system"
USERNAME = f"system:serviceaccount:{NAMESPACE}:{NAME}"
TOKEN_WAIT_SECONDS = 30
# What `remove` does, for a person to run. The role owns the rest of the account.
REMOVE_COMMAND = f"kubectl delete --ignore-not-found clusterrole {NAME}"

_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_ACCOUNT_UID = "kubernetes.io/service-account.uid"
_SELF_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


def create(operator: Kube) -> Credentials:
    """Makes or updates the account with the operator's rights, and returns the account's own."""
    metadata: Json = {"name": NAME, "labels": names.MANAGED_BY}
    role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole"}
    uid = operator.apply(role | {"metadata": metadata, "rules": rights.rules()["cluster"]})["metadata"]["uid"]
    owned = metadata | {"ownerReferences": [role | {"name": NAME, "uid": uid}]}
    local = owned | {"namespace": NAMESPACE}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "automountServiceAccountToken": False}
    account_uid = operator.apply(account | {"metadata": local})["metadata"]["uid"]
    _delete_token_of_another(operator, account_uid)
    # Without the UID, a controller with a stale cache makes the token for an earlier account of this name.
    token_metadata = local | {"annotations": {_ACCOUNT_NAME: NAME, _ACCOUNT_UID: account_uid}}
    _make_access_namespace(operator, owned)
    for obj in (
        _binding("ClusterRole", owned),
        *_role_in(NAMESPACE, owned),
        *_role_in(names.ACCESS_NAMESPACE, owned),
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "kubernetes.io/service-account-token",
            "metadata": token_metadata,
        },
    ):
        operator.apply(obj)
    return Credentials.beside(operator.configuration, _wait_for_token(operator))


def remove(own: Kube) -> None:
    own.delete(CLUSTER_ROLES, NAME)


def username(api: Kube) -> str:
    review = {"apiVersion": _SELF_REVIEWS.api_version, "kind": "SelfSubjectReview", "metadata": {}}
    return str(api.create(_SELF_REVIEWS, review)["status"]["userInfo"]["username"])


def missing_permissions(api: Kube) -> list[str]:
    """Of those that gpuplane can't work without. `rights.missing_added` has the others."""
    return [f"{asked.verb} {asked.target}" for asked in rights.denied(api, rights.essential())]


def _make_access_namespace(operator: Kube, owned: Json) -> None:
    """Just after a removal, the one that went with the account may still be ending."""
    found = operator.find(kube.NAMESPACES, names.ACCESS_NAMESPACE)
    if dig(found, "metadata", "annotations", "meta.helm.sh/release-name"):
        # It is the chart's, and must not go with this account.
        return
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": owned | {"name": names.ACCESS_NAMESPACE},
    }
    deadline = time.monotonic() + TOKEN_WAIT_SECONDS
    while is_terminating(operator.apply(namespace)):
        if time.monotonic() > deadline:
            raise KubeError(
                f"The namespace {names.ACCESS_NAMESPACE} is still being deleted. Try again later."
            )
        time.sleep(0.5)


def _role_in(namespace: str, owned: Json) -> list[Json]:
    metadata, rules = owned | {"namespace": namespace}, rights.rules()[namespace]
    role = {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules}
    return [role, _binding("Role", metadata)]


def _binding(role_kind: str, metadata: Json) -> Json:
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": f"{role_kind}Binding",
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
    }


def _delete_token_of_another(operator: Kube, account_uid: str) -> None:
    """Just after a removal, the token of the account that went may still be there."""
    secret = operator.find(kube.SECRETS, NAME, NAMESPACE)
    if secret and dig(secret, "metadata", "annotations", _ACCOUNT_UID) != account_uid:
        operator.delete(kube.SECRETS, NAME, NAMESPACE)


def _wait_for_token(operator: Kube) -> str:
    deadline = time.monotonic() + TOKEN_WAIT_SECONDS
    while time.monotonic() < deadline:
        if token := dig(operator.find(kube.SECRETS, NAME, NAMESPACE), "data", "token"):
            return base64.b64decode(token).decode()
        time.sleep(0.1)
    raise KubeError(
        f"No token appeared in the Secret {NAMESPACE}/{NAME}. Is kube-controller-manager running?"
    )
