"""Our count against the real scheduler's, in a cluster that has DRA's taints and extended resources turned on."""

import random

import pytest

from clusters.objects import facts, reading
from controlplane.sandbox import dra, manifests
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import Installation
from tests.gpus.live import device_becomes, held, name_of, waits
from tests.gpus.live.claims import PRODUCT, Driver, refused
from tests.live import SHORT_GRACES, Site, clear, unique, wait_for, wait_until_running

EXEMPT = "kube-system"
TAINT = {"key": "example.com/broken", "effect": "NoSchedule"}
RULES = "resource.k8s.io/v1alpha3"


@pytest.fixture(scope="module")
def newer(sandbox_folder):
    folder = sandbox_folder("dra")
    options = {"kubevirt": False, "features": ("DRADeviceTaints", "DRAExtendedResource"), "apis": [RULES]}
    # A tainted card must not quarantine its node while the two counts are compared.
    env = SHORT_GRACES | {"GPUPLANE_LOST_GRACE_SECONDS": "600"}
    with ControlPlane(folder, **options) as cluster, Installation(folder, cluster, env=env) as product:
        yield product


@pytest.fixture
def site(newer):
    yield (site := Site(newer))
    clear(site.kube)
    site.withdraw_classes()


class Pool:
    """A node's devices, of several kinds and in several slices. The scheduler is asked in an exempt namespace."""

    def __init__(self, driver, chance):
        self.driver, self.kube, self.chance = driver, driver.kube, chance
        self.node = name_of(self.kube.create(manifests.node(unique("node"))))
        self.generation, self.slices = 0, []

    def next_generation(self):
        """Its slices, which are not published yet."""
        self.generation += 1
        kinds = [("gpu", PRODUCT, [])] * 4 + [
            ("gpu", PRODUCT, [TAINT]),
            ("gpu", "Other", []),
            ("mig", PRODUCT, []),
        ]
        chosen = [kinds[0], kinds[0], *self.chance.choices(kinds, k=self.chance.randint(2, 7))]
        devices = [
            dra.device(f"gpu-{number}", {"type": kind, "productName": product}, taints=taints)
            for number, (kind, product, taints) in enumerate(chosen)
        ]
        count = self.chance.randint(2, 3)
        return [
            dra.resource_slice(
                self.node,
                self.driver.name,
                devices[n::count],
                name=unique("slice"),
                generation=self.generation,
                of=count,
            )
            for n in range(count)
        ]

    def start(self, request):
        template = self.kube.create(dra.template(unique("claim"), EXEMPT, request))
        return self.kube.create(
            dra.pod(unique("pod"), template, nodeSelector={"kubernetes.io/hostname": self.node})
        )

    def is_scheduled(self, pod):
        def verdict():
            found = self.kube.refresh(pod)
            refusals = (each.get("message", "") for each in found["status"].get("conditions", []))
            assert found["spec"].get("nodeName") or any("cannot allocate" in each for each in refusals)
            return found

        return bool(wait_for(verdict)["spec"].get("nodeName"))

    def take_some(self):
        """In ways that gpuplane would refuse, too."""
        name = self.driver.name
        alternatives = [
            {"name": "many", "deviceClassName": name, "count": 30},
            {"name": "one", "deviceClassName": name},
        ]
        ways = [
            dra.request(name, 2),
            dra.request(f"any.{name}", 1),
            {"name": "gpus", "firstAvailable": alternatives},
            dra.request(name, 1, dra.has(name, productName="Other")),
        ]
        for request in self.chance.sample(ways, 2):
            if not self.is_scheduled(pod := self.start(request)):
                self.end(pod)

    def end(self, *pods):
        for pod in pods:
            self.kube.delete(pod)
        uids = [pod["metadata"]["uid"] for pod in pods]
        wait_for(lambda: not any(uid in str(self.kube.list("ResourceClaim", EXEMPT)) for uid in uids))

    def is_full(self, pod):
        """A scheduler that is a moment behind refuses too, so it counts only once we see none free."""

        def is_bound():
            return self.kube.refresh(pod)["spec"].get("nodeName")

        if not self.is_scheduled(pod):
            wait_for(lambda: is_bound() or self.driver.tally(self.node)["free"] == 0, "none to be free")
        return not is_bound()

    def check_that_the_counts_agree(self):
        """The scheduler is given one device after another, and then they are all given back."""
        one, pods = dra.request(self.driver.name, 1, dra.has(self.driver.name, productName=PRODUCT)), []
        while not self.is_full(pod := self.start(one)):
            pods.append(pod)
        self.end(pod, *pods)
        wait_for(lambda: self.driver.tally(self.node)["free"] == len(pods), f"{len(pods)} to be free")
        return len(pods)


@pytest.mark.parametrize("seed", range(4))
def test_what_we_count_as_free_is_what_the_scheduler_allocates(site, seed):
    driver, kube = Driver(site), site.kube
    kube.create(dra.device_class(f"any.{driver.name}", dra.has(driver.name)))
    pool = Pool(driver, random.Random(seed))
    old = [kube.create(each) for each in pool.next_generation()]
    wait_for(lambda: driver.tally(pool.node)["free"])
    whole = pool.check_that_the_counts_agree()
    assert whole >= 2

    first, *rest = pool.next_generation()
    kube.create(first)
    wait_for(lambda: driver.tally(pool.node)["free"] == 0, "nothing new to be placed meanwhile")
    assert driver.tally(pool.node)["allocatable"] == whole
    for each in rest:
        kube.create(each)
    wait_for(lambda: driver.tally(pool.node)["free"])
    pool.check_that_the_counts_agree()

    for each in old:
        kube.delete(each)
    pool.take_some()
    pool.check_that_the_counts_agree()


def test_a_card_that_a_rule_taints_is_unhealthy_for_us_and_for_the_scheduler(site):
    driver = Driver(site)
    pool = Pool(driver, None)
    site.kube.create(dra.resource_slice(pool.node, driver.name, dra.cards(3)))
    spec = {"deviceSelector": {"driver": driver.name, "device": "gpu-1"}, "taint": TAINT}

    site.kube.create(manifests.manifest(RULES, "DeviceTaintRule", unique("rule"), spec=spec))

    wait_for(lambda: driver.tally(pool.node)["unhealthy"] == 1)
    assert pool.check_that_the_counts_agree() == 2
    assert site.api.list("nodes", name=pool.node)[0]["health"] == "Degraded"


def test_a_plain_gpu_pod_is_covered_where_a_device_class_serves_its_resource_name(site):
    resource, kube = f"example.com/{unique('gpu')}", site.kube
    driver = Driver(site, {"extendedResourceName": resource})
    node, owner, rival = driver.node(1)["spec"]["nodeName"], site.tenant(), site.tenant()
    hold = held(site, owner, driver.gpu_class)
    driver.wait_until_guarded(rival)
    forged = driver.claim(rival)
    forged["metadata"]["annotations"] = {"resource.kubernetes.io/extended-resource-claim": "true"}
    refused("Only a scheduler may set", kube.create, forged)

    plain = kube.create(manifests.pod("plain", rival.namespace, {resource: 1}))
    waits(rival, "plain", "NoCapacity")
    owner.api.delete(f"gpu-devices/{hold['id']}")

    wait_until_running(kube, plain)
    (device,) = rival.api.list("gpu-devices")
    device_becomes(site, device, phase="Attached", gpu_class=driver.gpu_class["name"])
    assert (driver.allocated(), driver.tally(node)["in_use"]) == ([(node, "gpu-0")], 1)
    wait_for(lambda: rival.api.list("usage"))
    seen = reading.read(facts.Pod, kube.refresh(plain))
    (made,) = kube.list("ResourceClaim", rival.namespace)
    assert (seen.served_from_dra, seen.schedulers_claim) == ((resource,), name_of(made))
