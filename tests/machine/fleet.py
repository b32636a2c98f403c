"""gpuplane, a kubeadm cluster with no nodes, and a pool that can buy one real machine for it."""

from controlplane.sandbox import manifests
from controlplane.sandbox.machine.guest import API_SERVER
from tests.gpus.live import availability, guarded, units
from tests.kubelet_cases import GPU
from tests.live import Site, clear_workloads, wait_for, wait_until_running

NOTICE = 10
# A kubelet reports every ten seconds, so a plugin that restarts can look absent for twenty and more.
GRACE = 60
SETTINGS = {
    "GPUPLANE_SPOT_NOTICE_SECONDS": str(NOTICE),
    "GPUPLANE_LOST_GRACE_SECONDS": str(GRACE),
    "GPUPLANE_QUIET_SECONDS": "5",
}
BOOT_SECONDS = 900
# An emulated CPU is slow, and more so on a busy machine.
PATIENCE = 300
CARDS = [f"gpu-{number}" for number in range(8)]


class Fleet(Site):
    def __init__(self, product, cloud):
        super().__init__(product)
        self.cloud = cloud
        self.gpu = self.gpu_class(
            model="H100", resource_name=GPU, price_per_gpu_hour="3", spot_price_per_gpu_hour="1"
        )
        self.api.post("cloud-credentials", name="stand-in", **cloud.credential)
        self.pool = self.api.post(
            "machine-pools",
            name="burst",
            cluster="sandbox",
            credential="stand-in",
            region="tor1",
            instance_type="gpu-h100x8-640gb",
            image="debian-12-x64",
            volumes=[{"size_gib": 1, "mount_path": "/data"}],
            install_driver=False,
            join_url=f"https://{API_SERVER}",
            gpu_class=self.gpu["name"],
            replicas=0,
            max_replicas=1,
            idle_seconds=3600,
        )

    @property
    def guest(self):
        [guest] = self.cloud.guests.values()
        return guest

    @property
    def node_row(self):
        [row] = self.api.list("nodes")
        return row

    def customer(self):
        tenant = self.tenant()
        guarded(self, tenant, self.gpu)
        wait_for(lambda: self.kube.get("ServiceAccount", "default", tenant.namespace))
        return tenant

    def start(self, tenant, name, gpus=0, **fields):
        wanted = units(self.gpu, gpus) if gpus else None
        return self.kube.create(manifests.pod(name, tenant.namespace, wanted, **fields))

    def running(self, pod):
        return wait_until_running(self.kube, pod, PATIENCE)

    def cards_by_pod(self):
        """What the containers that run in the guest were given, read from their processes."""
        script = "for each in /proc/[0-9]*/environ; do tr '\\0' ' ' < $each || true; echo; done"
        found = {}
        for line in self.guest.shell(script).splitlines():
            variables = dict(word.partition("=")[::2] for word in line.split())
            if "STAND_IN_CARDS" in variables:
                found[variables["HOSTNAME"]] = sorted(variables["STAND_IN_CARDS"].split(","))
        return found

    def health_becomes(self, health):
        wait_for(lambda: self.node_row["health"] == health, f"the node to be {health}", timeout=PATIENCE)

    def reset(self):
        """Mend the machine before it is emptied, or the pool would give it back."""
        self.guest.process.resume()
        self.guest.shell("sed -i s/Unhealthy/Healthy/ /run/stand-in-cards/*")
        self.guest.shell("systemctl start stand-in-device-plugin")
        self.health_becomes("Healthy")
        self.api.post(f"nodes/{self.node_row['id']}/restore")
        clear_workloads(self.kube)
        for device in self.api.list("gpu-devices", type="held"):
            self.api.delete(f"gpu-devices/{device['id']}")
        wait_for(lambda: availability(self.api, self.gpu)["free"] == len(CARDS) and not self.cards_by_pod())
