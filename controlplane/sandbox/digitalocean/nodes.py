"""What a booted machine does to the cluster: it registers its Node, then advertises its GPUs."""

import base64
import ssl
from pathlib import Path
from typing import Any

import httpx
import msgspec
import yaml

from controlplane.sandbox import cluster_info
from workers.machines.bootstrap import cloudinit

JOINING_GROUPS = [f"system:bootstrappers:{method}:default-node-token" for method in ("kubeadm", "k3s")]
ROLE = "stand-in-machines-register"
RBAC = "rbac.authorization.k8s.io"


def read_boot(user_data: str) -> cloudinit.Boot | None:
    try:
        files = {file["path"]: file["content"] for file in yaml.load(user_data, _LOADER)["write_files"]}
        return msgspec.json.decode(files[cloudinit.SETTINGS_PATH], type=cloudinit.Boot)
    except (yaml.YAMLError, msgspec.DecodeError, KeyError, TypeError):
        return None


_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Nodes:
    """A real machine trades its bootstrap token for a certificate. Here the token creates the
    Node itself, and the administrator's kubeconfig plays the kubelet and the device plugin.
    """

    def __init__(self, kubeconfig: Path) -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._ca = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self._server = cluster["server"].removeprefix("https://")
        self._api = httpx.Client(
            base_url=cluster["server"],
            verify=ssl.create_default_context(cadata=self._ca),
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
            timeout=30,
            trust_env=False,
        )
        self._let_tokens_register()
        cluster_info.publish(self._api, cluster["server"], cluster["certificate-authority-data"])

    def close(self) -> None:
        self._api.close()

    def register(self, user_data: str, instance_id: str, zone: str, resources: dict[str, str]) -> str | None:
        """The Node's name, or None if this user data doesn't get the machine into this cluster."""
        boot = read_boot(user_data)
        if (
            not boot
            or boot.server != self._server
            or boot.ca_hash != cloudinit.ca_hash(boot.method, self._ca)
        ):
            return None
        provider_id = boot.provider_id_format.format(instance_id=instance_id, zone=zone)
        labels = {
            "kubernetes.io/hostname": boot.name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        }
        node = {
            "metadata": {"name": boot.name, "labels": labels | boot.labels},
            "spec": {"providerID": provider_id, "taints": boot.taints},
            "status": _status(resources | {"pods": "110"}) | _ready("True"),
        }
        answer = self._api.post("/api/v1/nodes", json=node, headers={"Authorization": f"Bearer {boot.token}"})
        if answer.status_code == 409:
            existing = self._api.get(f"/api/v1/nodes/{boot.name}").json()
            return boot.name if existing.get("spec", {}).get("providerID") == provider_id else None
        return boot.name if answer.is_success else None

    def advertise(self, name: str, resource: str, count: int) -> None:
        self._report(name, _status({resource: str(count)}))

    def go_silent(self, name: str) -> None:
        self._report(name, _ready("Unknown"))

    def _report(self, name: str, status: dict[str, Any]) -> None:
        answer = self._api.patch(
            f"/api/v1/nodes/{name}/status",
            json={"status": status},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        )
        if answer.status_code != 404:
            answer.raise_for_status()

    def _let_tokens_register(self) -> None:
        objects: dict[str, dict[str, Any]] = {
            "clusterroles": {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["create"]}]},
            "clusterrolebindings": {
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": ROLE},
                "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": group} for group in JOINING_GROUPS],
            },
        }
        for plural, body in objects.items():
            answer = self._api.post(f"/apis/{RBAC}/v1/{plural}", json={"metadata": {"name": ROLE}, **body})
            if answer.status_code != 409:
                answer.raise_for_status()


def _status(resources: dict[str, str]) -> dict[str, Any]:
    return {"capacity": resources, "allocatable": resources}


def _ready(status: str) -> dict[str, Any]:
    return {"conditions": [{"type": "Ready", "status": status, "reason": "StandInMachine"}]}
