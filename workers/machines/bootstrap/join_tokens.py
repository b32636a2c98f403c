"""The bootstrap token of its own with which a machine gets into the cluster."""

import secrets
import string
from datetime import UTC, datetime

from clusters import kube
from clusters.kube import Kube, connection
from clusters.objects import names
from workers.machines.bootstrap import cloudinit
from workers.models import MachinePool
from workers.terms import MACHINE_LABEL

NAMESPACE = "kube-system"


def new_token() -> str:
    letters = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(22))
    return f"{letters[:6]}.{letters[6:]}"


def publish(pool: MachinePool, machine: str, join: cloudinit.Join, expires_at: datetime) -> None:
    api = connection.connect(pool.cluster)
    token_id, token_secret = join.token.split(".")
    # gpuplane may not read or change a Secret, so an earlier one is replaced.
    _delete(api, join.token)
    secret = {
        "metadata": {
            "name": _secret_name(join.token),
            "namespace": NAMESPACE,
            "labels": names.MANAGED_BY | {MACHINE_LABEL: machine},
        },
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": token_id,
            "token-secret": token_secret,
            "expiration": expires_at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": f"system:bootstrappers:{join.method}:default-node-token",
        },
    }
    api.create(kube.SECRETS, secret)


def revoke(pool: MachinePool, token: str) -> None:
    _delete(connection.connect(pool.cluster), token)


def _delete(api: Kube, token: str) -> None:
    api.delete(kube.SECRETS, _secret_name(token), NAMESPACE)


def _secret_name(token: str) -> str:
    return f"bootstrap-token-{token.partition('.')[0]}"
