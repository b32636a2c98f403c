"""What `kubeadm init` publishes for machines that join, and what a pool reads before it buys one."""

import httpx
import yaml

RBAC = "rbac.authorization.k8s.io"
NAME = "cluster-info"


def publish(administrator: httpx.Client, server: str, ca_base64: str) -> None:
    cluster = {"server": server, "certificate-authority-data": ca_base64}
    kubeconfig = {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]}
    reading = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get"]}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": NAME},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "system:anonymous"}],
    }
    for root, kind, body in (
        ("api/v1", "ConfigMap", {"data": {"kubeconfig": yaml.safe_dump(kubeconfig)}}),
        (f"apis/{RBAC}/v1", "Role", {"rules": [reading]}),
        (f"apis/{RBAC}/v1", "RoleBinding", binding),
    ):
        administrator.patch(
            f"/{root}/namespaces/kube-public/{kind.lower()}s/{NAME}",
            params={"fieldManager": "sandbox", "force": "true"},
            json={"apiVersion": root.partition("/")[2], "kind": kind, "metadata": {"name": NAME}, **body},
            headers={"Content-Type": "application/apply-patch+yaml"},
        ).raise_for_status()
