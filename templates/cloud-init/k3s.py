"""Joining a k3s cluster. k3s brings its own containerd."""

import json

import host
import nvidia_toolkit
import packages


def join(machine: dict, kubelet: dict) -> None:
    configuration = {
        "server": f"https://{machine['server']}",
        "token": f"K10{machine['ca_hash']}::{machine['token']}",
        "node-name": machine["name"],
        "node-label": kubelet["node-labels"].split(","),
        "node-taint": [f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in machine["taints"]],
        "kubelet-arg": [f"provider-id={kubelet['provider-id']}"],
    }
    if nvidia_toolkit.is_installed():
        configuration["default-runtime"] = "nvidia"
    host.write("/etc/rancher/k3s/config.yaml", json.dumps(configuration), 0o600)
    packages.download("https://get.k3s.io", "/run/install-k3s.sh")
    host.run("sh", "/run/install-k3s.sh", "agent", attempts=3, INSTALL_K3S_VERSION=machine["version"])
