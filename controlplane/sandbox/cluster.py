"""A real Kubernetes control plane on loopback, with stand-ins for the kubelet, KubeVirt, CDI and a load balancer."""

import base64
import json
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK, is_answering, is_listening
from controlplane.processes.process import Process, python_module, start_all, stop_all
from controlplane.processes.secrets import write_private
from controlplane.sandbox.kube import UNREACHABLE, Json, Kube, KubeError
from controlplane.sandbox.kubevirt import definitions
from controlplane.sandbox.servers import Servers
from controlplane.sandbox.state import State

# Each part signs in under the name it has in a real cluster, because admission rules go by those names.
IDENTITIES = {
    "admin": ("admin", "system:masters"),
    "scheduler": ("system:kube-scheduler", ""),
    "controller-manager": ("system:kube-controller-manager", ""),
    "kubelet": ("sandbox:kubelet", "system:masters"),
    "kubevirt": ("system:serviceaccount:kubevirt:kubevirt-controller", "system:masters"),
    "cdi": ("sandbox:cdi", "system:masters"),
    "load_balancer": ("sandbox:load-balancer", "system:masters"),
}
# Node lifecycle is left out: with no real kubelet, it would mark every node as unreachable.
CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,garbagecollector,namespace,resourcequota,"
    "serviceaccount,serviceaccount-token,disruption,persistentvolume-binder,pv-protection,pvc-protection,"
    "clusterrole-aggregation,ephemeral-volume-controller,resourceclaim-controller,"
    # An API server that dies while it deletes an unscheduled pod leaves it Terminating, until this collects it.
    "pod-garbage-collector-controller"
)


class ControlPlane(Servers):
    """Everything is kept in `folder`, and a new ControlPlane on the same folder resumes.

    `processes` has etcd, apiserver, scheduler, controller-manager, kubelet, kubevirt, cdi and load_balancer.
    `scheduler` adds to the KubeSchedulerConfiguration, and `qps` limits it and the controllers.
    `features` are Kubernetes' feature gates to turn on, and `apis` the API versions that it doesn't serve by default.
    The requests that match `audit`, the rules of an audit policy, are written to `audit_log`.
    """

    kube: Kube

    def __init__(
        self,
        folder: Path,
        *,
        kubevirt: bool = True,
        scheduler: Json | None = None,
        qps: int = 500,
        features: Sequence[str] = (),
        apis: Sequence[str] = (),
        audit: Sequence[Json] = (),
    ) -> None:
        self._features, self._apis, self._audit = features, apis, audit
        self.folder = folder.absolute()
        self.audit_log = self.folder / "logs" / "audit.jsonl"
        self.kubeconfig = self.folder / "kubeconfig"
        self._private = self.folder / "kubernetes"
        self._state = State(self._private)
        self._port = self._state.port("API server")
        self.certificate = self._private / "certificates" / "apiserver.crt"
        self._signing_key = self._private / "service-accounts.key"
        self.url = f"https://{LOOPBACK}:{self._port}"
        etcd_port = self._state.port("etcd")
        self.etcd_url = f"http://{LOOPBACK}:{etcd_port}"
        parts = [
            self._etcd(etcd_port),
            self._api_server(),
            self._scheduler(scheduler or {}, qps),
            self._controller_manager(qps),
            self._stand_in("kubelet"),
            *(map(self._stand_in, ("kubevirt", "cdi", "load_balancer")) if kubevirt else ()),
        ]
        self.processes = {part.name: part for part in parts}

    def start(self) -> None:
        self.processes["etcd"].start()
        self.processes["apiserver"].start()
        if "kubevirt" in self.processes:
            # Before the garbage collector starts, as it looks for new kinds only twice a minute.
            definitions.install(self.kube)
        start_all(self.processes.values())

    def stop(self) -> None:
        stop_all(self.processes.values())

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        command = [programs.find("kubectl"), "--kubeconfig", self.kubeconfig, *arguments]
        command += ["--cache-dir", self._private / "kubectl"]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise KubeError(done.returncode, done.stderr)
        return done.stdout

    def write_kubeconfig(self, path: Path, token: str) -> None:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        write_private(path, yaml.safe_dump(config))

    def _kubeconfig_of(self, identity: str) -> Path:
        return self.kubeconfig if identity == "admin" else self._private / f"{identity}.kubeconfig"

    def _process(self, name: str, command: list[str | Path]) -> Process:
        # Only etcd has state, and an API server would wait a minute for its watches to end.
        return Process(name, command, log=self.folder / "logs" / f"{name}.log", stop_signal=signal.SIGKILL)

    def _program(self, name: str, program: str, flags: dict[str, object]) -> Process:
        if self._features and program != "etcd":
            flags = flags | {"feature-gates": ",".join(f"{feature}=true" for feature in self._features)}
        return self._process(name, [programs.find(program), *(f"--{k}={v}" for k, v in flags.items())])

    def _stand_in(self, name: str) -> Process:
        return self._process(name, python_module(f"controlplane.sandbox.{name}", self._kubeconfig_of(name)))

    def _etcd(self, port: int) -> Process:
        peers = f"http://{LOOPBACK}:{self._state.port('etcd peer')}"
        flags: dict[str, object] = {
            "data-dir": self._private / "etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
            # With one member, there is nobody to wait for.
            "heartbeat-interval": 20,
            "election-timeout": 200,
        }
        process = self._program("etcd", "etcd", flags)
        process.is_ready = lambda: is_answering(LOOPBACK, port, "/health")
        process.stop_signal = signal.SIGTERM
        return process

    def _api_server(self) -> Process:
        tokens = self._private / "tokens.csv"
        rows = [
            ",".join(filter(None, (self._state.password(name), user, name, group)))
            for name, (user, group) in IDENTITIES.items()
        ]
        write_private(tokens, "\n".join(rows) + "\n")
        write_private(self._signing_key, self._state.keep("signing key", _new_key))
        flags: dict[str, object] = {
            "etcd-servers": self.etcd_url,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._port,
            "cert-dir": self.certificate.parent,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "authorization-mode": "Node,RBAC",
            "token-auth-file": tokens,
            "enable-bootstrap-token-auth": "true",
            "allow-privileged": "true",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
        }
        if self._apis:
            flags["runtime-config"] = ",".join(f"{version}=true" for version in self._apis)
        if self._audit:
            path, policy = self._private / "audit.json", {"apiVersion": "audit.k8s.io/v1", "kind": "Policy"}
            write_private(path, json.dumps(policy | {"rules": self._audit}))
            # So many megabytes that it is never rotated under its reader.
            flags |= {"audit-policy-file": path, "audit-log-path": self.audit_log, "audit-log-maxsize": 10**6}
        process = self._program("apiserver", "kube-apiserver", flags)
        process.is_ready = self._sign_in
        return process

    def _sign_in(self) -> bool:
        """The API server makes its own certificate, so kubeconfigs can be written only once it listens."""
        if not (is_listening(self._port) and self.certificate.exists()):
            return False
        if not hasattr(self, "kube"):
            for identity in IDENTITIES:
                self.write_kubeconfig(self._kubeconfig_of(identity), self._state.password(identity))
            self.kube = Kube(self.kubeconfig)
        try:
            self.kube.request("GET", "/readyz")
        except (KubeError, *UNREACHABLE):
            return False
        return True

    def _scheduler(self, configuration: Json, qps: int) -> Process:
        path = self._private / "scheduler.json"
        usual = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(self._kubeconfig_of("scheduler")),
                "qps": qps,
                "burst": qps,
            },
            "leaderElection": {"leaderElect": False},
        }
        write_private(path, json.dumps(usual | configuration))
        return self._program("scheduler", "kube-scheduler", {"config": path, "secure-port": 0})

    def _controller_manager(self, qps: int) -> Process:
        flags: dict[str, object] = {
            "kubeconfig": self._kubeconfig_of("controller-manager"),
            "controllers": CONTROLLERS,
            "use-service-account-credentials": "true",
            "service-account-private-key-file": self._signing_key,
            "root-ca-file": self.certificate,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": qps,
            "kube-api-burst": qps,
            "pvclaimbinder-sync-period": "1s",
            # The controller manager would otherwise create this folder under /usr.
            "flex-volume-plugin-dir": self._private / "volume-plugins",
        }
        return self._program("controller-manager", "kube-controller-manager", flags)


def _new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()
