"""Joining a kubeadm cluster."""

import json

import containerd
import host
import packages

# Up to 1.31 kubeadm insists on these programs, though the kubelet's last packages no longer bring them.
PREFLIGHT_PACKAGES = {"conntrack": "conntrack", "ip": "iproute2"}


def join(machine: dict, kubelet: dict) -> None:
    minor = int(machine["version"].split(".")[1])
    install(minor)
    host.write("/etc/modules-load.d/kubernetes.conf", "overlay\nbr_netfilter\n")
    host.write(
        "/etc/sysctl.d/kubernetes.conf", "net.ipv4.ip_forward=1\nnet.bridge.bridge-nf-call-iptables=1\n"
    )
    host.run("modprobe", "-a", "overlay", "br_netfilter")
    host.run("sysctl", "--system")
    host.run("swapoff", "-a")
    containerd.set_up(minor)
    listed = [{"name": name, "value": value} for name, value in kubelet.items()]
    configuration = {
        "apiVersion": "kubeadm.k8s.io/v1beta4" if minor >= 31 else "kubeadm.k8s.io/v1beta3",
        "kind": "JoinConfiguration",
        "discovery": {
            "bootstrapToken": {
                "apiServerEndpoint": machine["server"],
                "token": machine["token"],
                "caCertHashes": [f"sha256:{machine['ca_hash']}"],
            }
        },
        "nodeRegistration": {
            "name": machine["name"],
            "criSocket": "unix:///run/containerd/containerd.sock",
            "taints": machine["taints"],
            "kubeletExtraArgs": listed if minor >= 31 else kubelet,
        },
    }
    host.write("/etc/gpuplane/kubeadm.json", json.dumps(configuration), 0o600)
    host.run("kubeadm", "join", "--config", "/etc/gpuplane/kubeadm.json")


def install(minor: int) -> None:
    if not host.has("kubeadm"):
        repository = f"https://pkgs.k8s.io/core:/stable:/v1.{minor}/deb/"
        packages.add_repository("kubernetes", f"{repository}Release.key", f"{repository} /")
        packages.install("kubelet", "kubeadm")
        host.run("apt-mark", "hold", "kubelet", "kubeadm")
    if minor <= 31:
        packages.install(*(name for program, name in PREFLIGHT_PACKAGES.items() if not host.has(program)))
