"""The example hoster: thirteen nodes, seven classes and three tenants, entered through the API as a user would."""

from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from controlplane.sandbox import dra, manifests
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.guard_probe import is_guarded
from controlplane.sandbox.installation import CLUSTER_NAME
from controlplane.sandbox.kube import Json, Kube
from controlplane.sandbox.waiting import wait_for
from gpus.domain.months import Month

TENANTS = ("acme", "globex", "hooli")
GPU, L40S, L40S_24C = "nvidia.com/gpu", "nvidia.com/AD102GL_L40S", "nvidia.com/NVIDIA_L40S-24C"
H100_NODES = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
H200_NODES = {"nvidia.com/gpu.product": "NVIDIA-H200"}
FABRIC = "nvidia.com/gpu.clique"
# The fabric of each H200 node.
FABRICS = ("east-spine",) * 4 + ("west-spine",) * 2
L4_NODES = {"nvidia.com/gpu.product": "NVIDIA-L4"}
A100, MIG, MIG_PROFILE = "NVIDIA A100-SXM4-80GB", "mig.nvidia.com", "1g.10gb"
DEVICES, GPUS, SPOT = "gpuplane.io/devices", "gpuplane.io/gpus", "gpuplane.io/spot"

CLASSES: dict[str, Json] = {
    "h100": {
        "model": "H100",
        "mode": "container",
        "resource_name": GPU,
        "node_selector": H100_NODES,
        "memory_mib": 81920,
        "price_per_gpu_hour": "2.90",
        "reserved_price_per_gpu_hour": "2.20",
        "spot_price_per_gpu_hour": "1.20",
        "lender_share": "0.5",
    },
    "h200": {
        "model": "H200",
        "mode": "container",
        "resource_name": GPU,
        "node_selector": H200_NODES,
        "memory_mib": 144384,
        "price_per_gpu_hour": "3.80",
        "reserved_price_per_gpu_hour": "3.00",
        "fabric_label": FABRIC,
    },
    "l4": {
        "model": "L4",
        "mode": "container",
        "resource_name": GPU,
        "node_selector": L4_NODES,
        "memory_mib": 24576,
        "price_per_gpu_hour": "0.45",
        "spot_price_per_gpu_hour": "0.20",
        "lender_share": "0.5",
    },
    "a100": {
        "model": "A100",
        "mode": "container",
        "dra": {"device_class": dra.NVIDIA, "driver": dra.NVIDIA, "attributes": {"productName": A100}},
        "memory_mib": 81920,
        "price_per_gpu_hour": "1.60",
    },
    "a100-1g": {
        "model": "A100",
        "mode": "container",
        "profile": MIG_PROFILE,
        "dra": {
            "device_class": MIG,
            "driver": dra.NVIDIA,
            "attributes": {"productName": A100, "profile": MIG_PROFILE},
        },
        "gpu_fraction": "1/7",
        "memory_mib": 9728,
        "price_per_gpu_hour": "0.30",
    },
    "l40s": {
        "model": "L40S",
        "mode": "passthrough",
        "resource_name": L40S,
        "memory_mib": 49152,
        "cpu_per_gpu": "8",
        "memory_per_gpu": "64Gi",
        "price_per_gpu_hour": "1.10",
    },
    "l40s-24c": {
        "model": "L40S",
        "mode": "vgpu",
        "profile": "L40S-24C",
        "resource_name": L40S_24C,
        "memory_mib": 24576,
        "cpu_per_gpu": "4",
        "memory_per_gpu": "32Gi",
        "price_per_gpu_hour": "0.60",
    },
}


def load(api: Api, kube: Kube, cloud: Json, *, vms: bool) -> dict[str, str]:
    """Returns a token for each tenant. If it was interrupted, it can be run again."""
    add_fleet(api, kube)
    add_tenants(api)
    wait_for(lambda: not api.list("namespaces", phase="Pending"), "the tenants' namespaces")
    add_holds(api)
    wait_until_guarded(kube)
    add_pods(kube)
    add_reservations(api, kube)
    if vms:
        add_vms(kube)
        order_vm(api)
    add_pools(api, cloud)
    settled = (
        dict.fromkeys(("trainer", "embedder", "tokenizer"), "Running")
        | {"notebook": "Waiting"}
        | ({"render": "Running", "studio": "Running"} if vms else {})
    )
    wait_for(
        lambda: settled.items() <= {each["name"]: each["phase"] for each in api.list("workloads")}.items(),
        "the example's workloads to settle",
        timeout=180,
    )
    wait_for(
        lambda: api.list("worker-pools")[0]["status"]["ready_replicas"] == 2, "the example's worker pool"
    )
    wait_for(
        lambda: [each["phase"] for each in api.list("workloads", tenant="hooli")] == ["Running"] * 3,
        "the example's group",
    )
    wait_for(lambda: api.list("workloads", spot="true", phase="Running"), "the example's spot work")
    return {tenant: api.post("tokens", name="demo", tenant=tenant)["token"] for tenant in TENANTS}


def add_fleet(api: Api, kube: Kube) -> None:
    nodes = [
        manifests.node("h100-1", {GPU: 8}, cpu=192, memory="2Ti", labels=H100_NODES, vms=False),
        manifests.node("h100-2", {GPU: 8}, cpu=192, memory="2Ti", labels=H100_NODES, vms=False),
        manifests.node("a100-1", cpu=96, memory="1Ti", vms=False),
        manifests.node("l4-1", {GPU: 2}, cpu=32, memory="128Gi", labels=L4_NODES, vms=False),
        manifests.node("l40s-1", {L40S: 4}),
        manifests.node("l40s-2", {L40S: 4}),
        manifests.node("vgpu-1", {L40S_24C: 4}),
    ]
    for number, fabric in enumerate(FABRICS, 1):
        labels = H200_NODES | {FABRIC: fabric}
        nodes.append(
            manifests.node(f"h200-{number}", {GPU: 8}, cpu=192, memory="2Ti", labels=labels, vms=False)
        )
    for node in nodes:
        if not kube.refresh(node):
            kube.create(node)
    publish_dra_devices(kube)
    for name, fields in CLASSES.items():
        ensure(api, "gpu-classes", name=name, vendor="nvidia", **fields)


def publish_dra_devices(kube: Kube) -> None:
    """As NVIDIA's driver would for four cards, of which one is cut into seven."""
    part = {"type": "mig", "productName": A100, "profile": MIG_PROFILE}
    parts = [dra.device(f"gpu-3-mig-{number}", part, "9728Mi") for number in range(7)]
    kube.apply(dra.device_class(dra.NVIDIA, dra.has(dra.NVIDIA, type="gpu")))
    kube.apply(dra.device_class(MIG, dra.has(dra.NVIDIA, type="mig")))
    kube.apply(dra.resource_slice("a100-1", dra.NVIDIA, [*dra.cards(3, A100), *parts]))


def add_tenants(api: Api) -> None:
    for tenant in TENANTS:
        ensure(api, "tenants", name=tenant, vgpu_entitled=tenant == "acme")
        ensure(api, "namespaces", tenant=tenant, cluster=CLUSTER_NAME, name=tenant, managed=tenant == "acme")
    ensure(api, "quotas", tenant="acme", gpu_class=None, limit=24)
    ensure(api, "quotas", tenant="globex", gpu_class=None, limit=12)
    ensure(api, "quotas", tenant="globex", gpu_class="h100", limit=4)
    ensure(api, "quotas", tenant="hooli", gpu_class=None, limit=64)
    ensure(api, "prices", tenant="acme", gpu_class="h100", price_per_gpu_hour="2.45")


def add_holds(api: Api) -> None:
    ensure(api, "gpu-devices", tenant="acme", name="training", gpu_class="h100", count=4)
    ensure(api, "gpu-devices", tenant="acme", name="reserve", gpu_class="l4", count=2, lend=True)
    ensure(api, "gpu-devices", tenant="acme", name="workstation", gpu_class="l40s", count=2)
    # Placed before globex asks, so that it is globex who waits.
    wait_for(lambda: not api.list("gpu-devices", phase="Pending", type="held"), "acme's holds to be placed")


def wait_until_guarded(kube: Kube) -> None:
    """The API server sends a new class's pods to gpuplane a moment after the pass that follows it."""
    by_name = manifests.pod("probe", "acme", {L40S_24C: 1})
    by_claim = dra.pod("probe", kube.apply(_one_a100()))

    wait_for(
        lambda: is_guarded(kube, by_name) and is_guarded(kube, by_claim), "the webhooks to cover every class"
    )


def _one_a100() -> Json:
    return dra.template("one-a100", "acme", dra.request(dra.NVIDIA))


def add_pods(kube: Kube) -> None:
    size: Json = {"cpu": "8", "memory": "64Gi"}
    kube.apply(manifests.pod("trainer", "acme", annotations={DEVICES: "training"}, **size))
    kube.apply(
        manifests.deployment("inference", "globex", {GPU: 1}, replicas=2, nodeSelector=H100_NODES, **size),
    )
    kube.apply(dra.pod("embedder", _one_a100()))
    kube.apply(manifests.pod("tokenizer", "acme", annotations={GPUS: "a100-1g=2"}))
    kube.apply(manifests.pod("notebook", "globex", annotations={GPUS: "l4=1"}))
    kube.apply(manifests.deployment("sweep", "globex", annotations={GPUS: "l4=1", SPOT: "true"}))


def add_reservations(api: Api, kube: Kube) -> None:
    """They have a class and a tenant of their own, so that acme's quota and the H100s are left for the guides."""
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)

    def book(name: str, nodes: int, phase: str, **days: int) -> None:
        window = {field: (today + timedelta(days=ahead)).isoformat() for field, ahead in days.items()}
        shape = {"gpu_class": "h200", "nodes": nodes, "gpus_per_node": 8, "same_fabric": True}
        ensure(api, "reservations", tenant="hooli", namespace="hooli", name=name, **shape, **window)
        wait_for(lambda: api.list("reservations", name=name, phase=phase), f"{name} to be {phase}")

    book("pretrain", 2, "Active", ends_at=12)
    book("finetune", 3, "Booked", starts_at=7, ends_at=21)
    group = {GPUS: "h200=4", "gpuplane.io/group": "llm", "gpuplane.io/group-size": "3"}
    kube.apply(manifests.job("llm", "hooli", pods=3, annotations=group, cpu="32", memory="256Gi"))


def order_vm(api: Api) -> None:
    ensure(api, "vm-images", name="ubuntu", url="docker://registry.example/ubuntu:24.04", user="ubuntu")
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    ensure(api, "ssh-keys", tenant="acme", name="example", public_key=key.decode())
    ensure(
        api,
        "vms",
        tenant="acme",
        name="studio",
        gpu_class="l40s",
        count=1,
        image="ubuntu",
        ssh_keys=["example"],
    )


def add_vms(kube: Kube) -> None:
    size: Json = {"cores": 8, "memory": "32Gi"}
    held = {DEVICES: "workstation"}
    kube.apply(manifests.vm("workstation", "acme", annotations=held, run_strategy="Halted", **size))
    kube.apply(manifests.vm("render", "globex", annotations={GPUS: "l40s=1"}, **size))


def add_pools(api: Api, cloud: Json) -> None:
    workers = {"image": manifests.IMAGE, "replicas": 2, "gpu_class": "h100", "gpus_per_worker": 1}
    ensure(api, "worker-pools", name="batch", tenant="acme", namespace="acme", **workers)
    ensure(api, "cloud-credentials", name="stand-in", **cloud)
    ensure(
        api,
        "machine-pools",
        name="burst",
        cluster=CLUSTER_NAME,
        credential="stand-in",
        region="tor1",
        instance_type="gpu-h100x8-640gb",
        image="gpu-h100x8-base",
        volumes=[{"size_gib": 500, "mount_path": "/data", "filesystem": "xfs"}],
        idle_seconds=30,
        max_hourly_spend="75",
        labels=H100_NODES,
        gpu_class="h100",
        replicas=0,
        min_replicas=0,
        max_replicas=3,
    )


def add_billing(api: Api) -> None:
    """Call it once last month has its usage. The amounts are whole, to suit any currency."""
    for number, tenant in enumerate(TENANTS, 1001):
        api.patch(f"tenants/{tenant}", external_id=f"C-{number}")

    def adjust(tenant: str, amount: int, description: str) -> None:
        if not api.list("adjustments", tenant=tenant):
            api.post("adjustments", tenant=tenant, amount=amount, description=description)

    adjust("acme", -150, "Credit for the network outage on the 12th")
    if not api.list("statements"):
        api.post("statements/close", month=str(Month.of(datetime.now(UTC)).previous), force=True)
    # Most of globex's prepaid total goes on this fee. It only notifies, so the demo can run for days.
    ensure(
        api, "budgets", tenant="globex", amount=1000, period="prepaid", action="notify", thresholds=[50, 80]
    )
    adjust("globex", 900, "Setting up a private network")
    ensure(api, "budgets", tenant="acme", amount=250_000, period="month", action="block")


def ensure(api: Api, route: str, /, **fields: Any) -> None:
    try:
        api.post(route, **fields)
    except ApiError as error:
        if "name_taken" not in error.response.text:
            raise
