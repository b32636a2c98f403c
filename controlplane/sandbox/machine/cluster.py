"""The sandbox's control plane as kubeadm sets one up, so that real kubelets can join it. It has no stand-ins."""

import json
from pathlib import Path

import yaml

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK
from controlplane.processes.process import Process, output_of
from controlplane.sandbox.cluster import CONTROLLERS, ControlPlane
from controlplane.sandbox.machine.guest import API_SERVER, API_SERVER_ADDRESS

FOR_KUBELETS = (
    "csrsigning,csrapproving,bootstrapsigner,tokencleaner,root-ca-cert-publisher,"
    "nodelifecycle,taint-eviction-controller"
)


class KubeadmControlPlane(ControlPlane):
    def __init__(self, folder: Path) -> None:
        self._pki = folder.absolute() / "pki"
        super().__init__(folder, kubevirt=False)
        self.certificate = self._pki / "ca.crt"
        del self.processes["kubelet"]

    def start(self) -> None:
        for certificate in ("ca", "apiserver"):
            self._kubeadm("certs", certificate, certificatesDir=str(self._pki))
        super().start()
        for phase in (("upload-config", "all"), ("bootstrap-token",)):
            self._kubeadm(*phase, f"--kubeconfig={self.kubeconfig}")
        # kubeadm published the address that it used itself.
        info = self.kube.get("ConfigMap", "cluster-info", "kube-public")
        published = yaml.safe_load(info["data"]["kubeconfig"])
        published["clusters"][0]["cluster"]["server"] = f"https://{API_SERVER}"
        self.kube.patch(info, {"data": {"kubeconfig": yaml.safe_dump(published)}})

    def _kubeadm(self, *phase: str, **settings: str) -> None:
        kubeadm, version = programs.find("kubeadm"), {"apiVersion": "kubeadm.k8s.io/v1beta4"}
        cluster = {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": output_of(kubeadm, "version", "--output=short").strip(),
            "controlPlaneEndpoint": API_SERVER,
            "apiServer": {"certSANs": [LOOPBACK]},
        }
        own_node = {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": API_SERVER_ADDRESS},
            # Named, or kubeadm would look for one on this machine.
            "nodeRegistration": {"criSocket": "unix:///nowhere"},
        }
        path = self._private / "kubeadm.yaml"
        path.write_text("\n---\n".join(json.dumps(version | each) for each in (cluster | settings, own_node)))
        output_of(kubeadm, "init", "phase", *phase, f"--config={path}")

    def _program(self, name: str, program: str, flags: dict[str, object]) -> Process:
        authority = self._pki / "ca.crt"
        changes: dict[str, dict[str, object]] = {
            "apiserver": {
                "tls-cert-file": self._pki / "apiserver.crt",
                "tls-private-key-file": self._pki / "apiserver.key",
                "client-ca-file": authority,
                "enable-admission-plugins": "NodeRestriction",
                "disable-admission-plugins": "",
            },
            "controller-manager": {
                "controllers": f"{CONTROLLERS},{FOR_KUBELETS}",
                "root-ca-file": authority,
                "cluster-signing-cert-file": authority,
                "cluster-signing-key-file": self._pki / "ca.key",
            },
        }
        return super()._program(name, program, flags | changes.get(name, {}))
