"""Generated histories of a small fleet: what its hoster, its tenants and its cluster do between passes.

A step is a method of `History` with its arguments. It picks an object by a number, so that any step can follow
any other and a failing history shrinks well.
"""

import itertools
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from django.db import transaction
from hypothesis import strategies as st

from clusters import namespaces
from clusters.objects import names
from controlplane.sandbox import manifests
from core.errors import Refusal
from gpus.allocation import devices, queue, reservations
from gpus.inventory import classes, cluster_changes, maintenance
from gpus.models import GPUDevice, Node, Reservation
from tenants import tenancy
from tests.gpus.planner import kubelet
from tests.world import ACTOR, SPOT, Refused, member, owned, pod, vm, vmi

CONTAINERS, GUESTS, OTHER_GATE = "example.com/container", "example.com/guest", "example.com/queue"
BY_HOSTER = {"actor": ACTOR, "by_hoster": True}
APART = {
    "podAntiAffinity": {names.REQUIRED: [{"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}]}
}
HINDRANCES = {
    "none": {},
    "another gate": {"schedulingGates": [{"name": OTHER_GATE}]},
    "a missing disk": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]},
    "a selector": {"nodeSelector": {"example.com/none": "has-this"}},
    "much CPU": {"cpu": "7"},
    "anti-affinity": {"affinity": APART},
}

picks = st.integers(0, 7)
counts = st.sampled_from([2, 1, 4])
tenants = st.sampled_from(["acme", "globex", "acme-labs"])
vm_names = st.sampled_from(["a", "b"])
container_classes = st.sampled_from(["plain", "plain", "plain", "roomy"])
hindrances = st.sampled_from(["much CPU", "none", *HINDRANCES])
nodes = st.tuples(container_classes, st.sampled_from([4, 2, 8]), st.sampled_from([8, 64]))
troubles = st.sampled_from(["delete", "shrink", "toggle", "cordon", "drain"])

ARGUMENTS = {
    "order": (tenants, container_classes, counts, st.booleans()),
    "order_for_vm": (tenants, counts, vm_names | st.none()),
    "start_pod": (tenants, container_classes, counts, hindrances),
    "start_pod_of_any_class": (tenants, counts, hindrances),
    "start_pod_before_the_gate": (tenants, counts),
    "fall_back": (st.sampled_from(["when_full", "when_impossible"]),),
    "start_pod_on_hold": (picks, hindrances),
    "start_vm": (tenants, vm_names, counts, st.booleans()),
    "start_vm_on_hold": (picks, vm_names),
    "restart": (picks, st.booleans()),
    "start_unadmitted": (tenants, picks, picks),
    "open_other_gates": (),
    "stop": (picks,),
    "reject": (picks, st.sampled_from(["UnexpectedAdmissionError", "SysctlForbidden"])),
    "hand_over": (tenants, tenants),
    "release": (picks, st.booleans()),
    "move": (picks,),
    "suspend": (tenants, st.booleans()),
    "add_node": (nodes,),
    "disturb": (picks, troubles),
    "share": (tenants, counts, st.booleans(), st.booleans()),
    "share_with_vms": (tenants, counts),
    "start_group": (tenants, st.sampled_from([2, 3]), counts, st.booleans()),
    "start_pod_with_a_deadline": (tenants, counts, st.sampled_from([100, 600])),
    "reserve": (tenants, st.sampled_from([1, 2]), counts, st.sampled_from([0, 5, None, 10])),
    "extend": (picks,),
    "cancel": (picks,),
    "promote": (picks,),
    "reprice": (picks,),
    "obey_deletions": (),
    "lend": (picks, st.booleans()),
    "order_and_lend": (tenants, counts, st.booleans(), st.sampled_from([True, True, False])),
    "start_spot_pod": (tenants, counts, hindrances),
    "start_spot_group": (tenants, counts),
    "start_spot_vm": (tenants, vm_names, counts),
    "reprice_spot": (st.sampled_from([2, 3, None]), st.sampled_from(["0.5", "0.25", "1"])),
    "wait": (st.sampled_from([310, 130, 20, 610]),),
}
# With every kind of step in one short history, few of them would meet. So most histories keep to a theme.
THEMES = {
    "crowding": ["start_pod", "order", "start_pod_on_hold", "stop", "open_other_gates", "move"],
    "outages": ["order", "disturb", "add_node", "wait", "start_pod_on_hold"],
    "vms": ["order_for_vm", "start_vm_on_hold", "start_vm", "restart", "release", "stop"],
    "changing hands": ["start_pod", "order", "start_pod_on_hold", "start_vm", "hand_over", "reject", "wait"],
    "classes": [
        "start_pod_of_any_class",
        "start_pod_before_the_gate",
        "fall_back",
        "order",
        "stop",
        "disturb",
    ],
    "sharing": [
        "share",
        "start_pod",
        "start_pod_of_any_class",
        "stop",
        "reject",
        "release",
        "reprice",
        "wait",
    ],
    "sharing in trouble": [
        *("share", "share_with_vms", "start_pod", "start_vm", "restart", "start_unadmitted", "disturb"),
        *("hand_over", "obey_deletions", "wait"),
    ],
    "groups": ["start_group", "start_pod", "share", "order", "stop", "promote", "wait"],
    "bookings": [
        *("reserve", "extend", "cancel", "start_pod", "start_pod_with_a_deadline", "share", "obey_deletions"),
        *("disturb", "wait"),
    ],
    "spot": [
        *("start_spot_pod", "start_spot_group", "order_and_lend", "lend", "start_pod_on_hold", "start_pod"),
        *("start_group", "order", "reserve", "stop", "obey_deletions", "wait"),
    ],
    "anything": list(ARGUMENTS),
}


def histories(theme):
    """Nodes, and rounds of steps. A round ends with a pass, and says whether the scheduler then binds the pins."""
    steps = st.one_of([st.tuples(st.just(name), *ARGUMENTS[name]) for name in THEMES[theme]])
    rounds = st.tuples(st.lists(steps, min_size=2, max_size=4), st.booleans())
    return st.tuples(st.lists(nodes, min_size=1, max_size=3), st.lists(rounds, min_size=6, max_size=10))


class History:
    def __init__(self, world, fleet):
        self.world, self.numbers = world, itertools.count()
        spot = {"spot_price_per_gpu_hour": Decimal(1), "lender_share": Decimal("0.5")}
        self.classes = {
            "plain": world.gpu_class(
                "plain", resource_name=CONTAINERS, node_selector={"model": "plain"}, **spot
            ),
            "roomy": world.gpu_class(
                "roomy", resource_name=CONTAINERS, node_selector={"model": "roomy"}, cpu_per_gpu="4"
            ),
            "guest": world.gpu_class("guest", "passthrough", resource_name=GUESTS, **spot),
        }
        self.tenants = {
            "acme": world.tenant,
            "acme-labs": world.add_tenant("acme-labs", parent=world.tenant),
            "globex": world.add_tenant("globex"),
        }
        self.quotas = [world.quota(12), world.quota(3, self.classes["roomy"], self.tenants["globex"])]
        # Work that already runs is taken in even over a quota.
        self.may_pass_quotas = False
        # Of every hold that there has been.
        self.counts = {}
        # A node that fails, or a pod that gets round the gate, may put a booking at risk.
        self.may_break_bookings = False
        for node in fleet:
            self.add_node(node)

    def take(self, name, *arguments):
        """A refusal is one of the things that happen. Admission's takes back nothing that the cluster did before."""
        with suppress(Refusal), transaction.atomic(), suppress(Refused):
            getattr(self, name)(*arguments)

    def objects(self, *kinds):
        return [obj for obj in self.world.objects.values() if obj["kind"] in kinds]

    def order(self, tenant, gpu_class, count, expires):
        ends = self.world.clock.now + timedelta(minutes=2) if expires else None
        self.world.order(
            self.classes[gpu_class], count, self._name("hold"), self.tenants[tenant], expires_at=ends
        )

    def order_for_vm(self, tenant, count, name):
        for_vm = f"{tenant}/{name}" if name else ""
        self.world.order(
            self.classes["guest"], count, self._name("hold"), self.tenants[tenant], for_vm=for_vm
        )

    def share(self, tenant, count, overflow, stops):
        ends = (
            {"expires_at": self.world.clock.now + timedelta(minutes=2), "on_expiry": "stop"} if stops else {}
        )
        shared = {"for_namespace": tenant, "overflow": overflow}
        self.world.order(
            self.classes["plain"], count, self._name("hold"), self.tenants[tenant], **shared, **ends
        )

    def share_with_vms(self, tenant, count):
        self.world.order(
            self.classes["guest"], count, self._name("hold"), self.tenants[tenant], for_namespace=tenant
        )

    def start_group(self, tenant, size, count, is_whole, annotations=None):
        group = self._name("group")
        for _ in range(size - (not is_whole)):
            self.world.create(
                member(self._name("pod"), {self.classes["plain"]: count}, group, size, tenant, annotations)
            )

    def start_pod_with_a_deadline(self, tenant, count, seconds):
        self.world.create(pod(self._name("pod"), f"plain={count}", tenant, activeDeadlineSeconds=seconds))

    def reserve(self, tenant, nodes, count, in_minutes):
        start = None if in_minutes is None else self.world.clock.now + timedelta(minutes=in_minutes)
        window = {"starts_at": start, "ends_at": start and start + timedelta(minutes=5)}
        asked = self.classes["plain"], self._name("hold"), tenant, nodes, count
        reservations.create(self.tenants[tenant], self.world.cluster, *asked, **window, **BY_HOSTER)

    def extend(self, pick):
        for row in _one(pick, Reservation.objects.exclude(ends_at=None).order_by("created_at", "name")):
            reservations.update(row, {"ends_at": row.ends_at + timedelta(minutes=5)}, **BY_HOSTER)

    def cancel(self, pick):
        for row in _one(pick, Reservation.objects.order_by("created_at", "name")):
            reservations.release(row, **BY_HOSTER)

    def promote(self, pick):
        for device in _one(pick, queue.waiting()):
            queue.promote(device, actor=ACTOR)

    def reprice(self, price):
        classes.update(self.classes["plain"], {"price_per_gpu_hour": price}, actor=ACTOR)

    def obey_deletions(self):
        self.world.obey_deletions()

    def lend(self, pick, lends):
        for hold in _one(pick, self._holds()):
            devices.update(hold, {"lend": lends}, actor=ACTOR)

    def order_and_lend(self, tenant, count, is_shared, lends=True):
        shared = {"for_namespace": tenant} if is_shared else {}
        self.world.order(
            self.classes["plain"], count, self._name("hold"), self.tenants[tenant], lend=lends, **shared
        )

    def start_spot_pod(self, tenant, count, hindrance):
        self._create_pod(f"plain={count}", tenant, hindrance, SPOT)

    def start_spot_group(self, tenant, count):
        self.start_group(tenant, 2, count, is_whole=True, annotations=SPOT)

    def start_spot_vm(self, tenant, name, count):
        self._create_vm(name, {self.classes["guest"]: count}, tenant, has_launcher=True, annotations=SPOT)

    def reprice_spot(self, price, share):
        terms = {"spot_price_per_gpu_hour": price, "lender_share": Decimal(share)}
        classes.update(self.classes["plain"], terms, actor=ACTOR)

    def start_pod(self, tenant, gpu_class, count, hindrance):
        self._create_pod(f"{gpu_class}={count}", tenant, hindrance)

    def start_pod_of_any_class(self, tenant, count, hindrance):
        self._create_pod({self.classes["plain"]: count}, tenant, hindrance)

    def start_pod_before_the_gate(self, tenant, count):
        self.world.see(pod(self._name("early"), {self.classes["plain"]: count}, tenant))

    def fall_back(self, when):
        cluster_changes.update(self.world.cluster, {"class_fallback": when}, actor=ACTOR)

    def start_pod_on_hold(self, pick, hindrance):
        for hold in _one(pick, self._holds().filter(gpu_class__mode="container")):
            self._create_pod(hold, hold.tenant.name, hindrance)

    def start_vm(self, tenant, name, count, has_launcher):
        self._create_vm(name, {self.classes["guest"]: count}, tenant, has_launcher)

    def start_vm_on_hold(self, pick, name):
        for hold in _one(pick, self._holds().filter(gpu_class__mode="passthrough")):
            self._create_vm(name, hold, hold.tenant.name, has_launcher=True)

    def restart(self, pick, does_the_pod_linger):
        """The new instance comes before any pass has seen the old one end."""
        for old in _one(pick, self.objects(names.VMI)):
            meta = old["metadata"]
            (template,) = self._named(names.VM, meta["namespace"], meta["name"])
            self.world.remove(old, *([] if does_the_pod_linger else self._launchers(old)))
            self._create_vmi(template, has_launcher=True)

    def start_unadmitted(self, tenant, node_pick, hold_pick):
        """As from before the cluster was enforced. It may name anyone's hold."""
        self.may_pass_quotas = self.may_break_bookings = True
        for node in _one(node_pick, self.objects("Node")):
            named = {names.DEVICES: "".join(hold.name for hold in _one(hold_pick, self._holds()))}
            stray = pod(self._name("stray"), {self.classes["plain"]: 1}, tenant, named)
            self.world.bind(stray, node["metadata"]["name"])

    def open_other_gates(self):
        for obj in self.objects("Pod"):
            gates = obj["spec"].get("schedulingGates", [])
            obj["spec"]["schedulingGates"] = [gate for gate in gates if gate["name"] != OTHER_GATE]
            self.world.see(obj)

    def stop(self, pick):
        for obj in _one(pick, self.objects("Pod", names.VMI)):
            self.world.remove(obj, *self._launchers(obj))

    def reject(self, pick, reason):
        """A pinned pod is bound, and its kubelet won't have it."""
        pinned = [obj for obj in self.objects("Pod") if obj["metadata"]["uid"] in self.world.api.pins]
        for obj in _one(pick, pinned):
            kubelet.reject(self.world, kubelet.bound(self.world, obj), reason)

    def hand_over(self, namespace, tenant):
        self.may_pass_quotas = self.may_break_bookings = True
        namespaces.unassign(self.world.cluster.namespaces.get(name=namespace), actor=ACTOR)
        namespaces.assign(self.tenants[tenant], self.world.cluster, namespace, actor=ACTOR)

    def release(self, pick, force):
        self.may_pass_quotas |= force
        self.may_break_bookings |= force
        for device in _one(pick, GPUDevice.objects.order_by("created_at", "count")):
            devices.release(device, actor=ACTOR, force=force)

    def move(self, pick):
        for hold in _one(pick, self._holds()):
            devices.move(hold, actor=ACTOR)

    def suspend(self, tenant, suspended):
        tenancy.update_tenant(self.world.fresh(self.tenants[tenant]), {"suspended": suspended}, actor=ACTOR)

    def add_node(self, node):
        model, gpus, cpu = node
        units = {CONTAINERS: gpus, GUESTS: gpus}
        self.world.see(manifests.node(self._name("node"), units, cpu=cpu, pods=6, labels={"model": model}))

    def disturb(self, pick, how):
        self.may_break_bookings = True
        for node in _one(pick, self.objects("Node")):
            if how == "toggle":
                self.world.set_ready(node, node["status"]["conditions"][0]["status"] != "True")
            elif how == "shrink":
                node["status"]["allocatable"] = node["status"]["allocatable"] | {CONTAINERS: "1", GUESTS: "1"}
            elif how in ("cordon", "drain"):
                node["spec"]["unschedulable"] = how == "drain" or not node["spec"].get("unschedulable")
            for row in Node.objects.filter(name=node["metadata"]["name"]) if how == "drain" else ():
                maintenance.drain(row, actor=ACTOR)
            self.world.see(node, gone=how == "delete")

    def wait(self, seconds):
        self.world.wait(seconds)

    def _create_pod(self, ask, tenant, hindrance, annotations=None):
        name = self._name("pod")
        self.world.create(
            owned(pod(name, ask, tenant, annotations, **HINDRANCES[hindrance]), "Job", uid=name)
        )

    def _create_vm(self, name, ask, tenant, has_launcher, annotations=None):
        if not self._named(names.VMI, tenant, name):
            self.world.remove(*self._named(names.VM, tenant, name))
            self._create_vmi(self.world.create(vm(name, ask, tenant, annotations)), has_launcher)

    def _create_vmi(self, owner, has_launcher):
        meta, template = owner["metadata"], owner["spec"]["template"]
        instance = vmi(meta["name"], {}, meta["namespace"], template["metadata"]["annotations"])
        created = self.world.create(
            owned(instance | {"spec": template["spec"]}, names.VM, meta["name"], meta["uid"])
        )
        if has_launcher:
            self.world.launcher(created)

    def _named(self, kind, namespace, name):
        return [
            o
            for o in self.objects(kind)
            if (o["metadata"]["namespace"], o["metadata"]["name"]) == (namespace, name)
        ]

    def _launchers(self, instance):
        owners = ((obj, obj["metadata"].get("ownerReferences", [])) for obj in self.objects("Pod"))
        return [obj for obj, found in owners if any(o["uid"] == instance["metadata"]["uid"] for o in found)]

    def _holds(self):
        return GPUDevice.objects.filter(type="held").order_by("created_at", "count")

    def _name(self, stem):
        return f"{stem}-{next(self.numbers)}"


def _one(pick, found):
    """The picked one, or none if there is none."""
    found = list(found)
    return [found[pick % len(found)]] if found else []
