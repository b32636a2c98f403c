"""The ledger, admission and the real pass at work in this process, on a clock that the test moves.

There is no cluster here: a test writes into the mirror what the watcher would have seen.
"""

import base64
import copy
import itertools
import json
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import jsonpatch
import pytest
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from clusters import enrolment, namespaces
from clusters.kube import connection
from clusters.mirror import KINDS, kind_of, store
from clusters.models import PassState
from clusters.objects import facts, names, reading
from clusters.objects.facts import devices as dra_facts
from clusters.objects.facts.groups import POD_GROUPS
from controlplane.sandbox import manifests
from gpus.admission import installing, wsgi
from gpus.allocation import devices, loading, quotas, reservations
from gpus.inventory import classes
from gpus.models import GPUDevice, Workload
from gpus.passes import committing, memories, reloading, running
from gpus.planner.state.plan import Plan
from tenants import events, records, tenancy
from tests.world_api import WorldApi

ACTOR = "test"
SPOT = {names.SPOT: "true"}
FACTS = {
    "Node": facts.Node,
    "Pod": facts.Pod,
    "VirtualMachine": facts.Vm,
    "VirtualMachineInstance": facts.Vmi,
    "PersistentVolume": facts.Volume,
    "PersistentVolumeClaim": facts.VolumeClaim,
    "StorageClass": facts.StorageClass,
    "CSIDriver": facts.CsiDriver,
    "CSINode": facts.CsiNode,
    "CSIStorageCapacity": facts.CsiCapacity,
    "VolumeAttachment": facts.VolumeAttachment,
    "Namespace": facts.Namespace,
    "KubeVirt": facts.KubeVirt,
    "DeviceClass": dra_facts.DeviceClass,
    "ResourceSlice": dra_facts.ResourceSlice,
    "DeviceTaintRule": dra_facts.DeviceTaintRule,
    "ResourceClaim": dra_facts.ResourceClaim,
    "ResourceClaimTemplate": dra_facts.ClaimTemplate,
    "VirtualMachineInstancetype": facts.Instancetype,
    "VirtualMachineClusterInstancetype": facts.ClusterInstancetype,
}
WEBHOOKS = {"Pod": "pods", "VirtualMachineInstance": "vmis", "VirtualMachine": "vms"}


def facts_of(obj):
    by_version = {kind_of(kind).resource.api_version: kind for kind in POD_GROUPS.values()}
    return by_version[obj["apiVersion"]] if obj["kind"] == "PodGroup" else FACTS[obj["kind"]]


class Refused(Exception):
    pass


class PassFailed(Exception):
    pass


class Clock:
    def __init__(self, monkeypatch):
        self.now = datetime(2026, 1, 30, 12, tzinfo=UTC)
        frozen = type("Frozen", (datetime,), {"now": staticmethod(lambda tz=None: self.now)})
        monkeypatch.setattr(timezone, "datetime", frozen)

    @property
    def stamp(self):
        return self.now.strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.fixture
def world(db, monkeypatch, request):
    """See `tests.dra_world` for the tests that get another kind."""
    return getattr(request, "param", World)(monkeypatch)


@contextmanager
def temporary_world(kind=None):
    """A world that leaves nothing behind, for each example of a Hypothesis test. The test needs `db`."""
    with pytest.MonkeyPatch.context() as monkeypatch, records.rehearsal():
        yield (kind or World)(monkeypatch)


class World:
    def __init__(self, monkeypatch):
        self.monkeypatch, self.clock = monkeypatch, Clock(monkeypatch)
        self.versions = itertools.count(1)
        self.objects = {}
        self.api = WorldApi(self.objects)
        monkeypatch.setattr(connection, "connect", lambda cluster: self.api)
        monkeypatch.setattr(installing, "TAKES_EFFECT_SECONDS", 0)
        # A snapshot ages by the real clock, and a slow test must take the same course as a fast one.
        monkeypatch.setattr(loading.Loader, "_seconds_past_due", -1)
        self.cluster = enrolment.add("east", mode="enforce", actor=ACTOR)
        for kind in KINDS:
            self.serve(kind.facts)
        self.restart()
        self.tenant = self.add_tenant("acme")

    def wait(self, seconds):
        self.clock.now += timedelta(seconds=seconds)

    def wait_until(self, moment, plus=0):
        self.clock.now = moment + timedelta(seconds=plus)

    def restart(self):
        """Forget everything that isn't in the database."""
        memories.keep_only(())

    def reload(self):
        """Read everything again beside the passes. The next one goes on from there."""
        memories.ask_for_successor(self.cluster.pk)
        reloading.run(self.cluster.pk)

    # What the hoster and the tenants do.

    def add_tenant(self, name, **fields):
        tenant = tenancy.create_tenant(name=name, actor=ACTOR, **fields)
        namespaces.assign(tenant, self.cluster, name, actor=ACTOR)
        return tenant

    def gpu_class(self, name="l40s", mode="container", **fields):
        self.wait(1)
        usual = {"vendor": "nvidia", "model": name, "resource_name": f"example.com/{name}"}
        return classes.create(name=name, mode=mode, actor=ACTOR, **usual | fields)

    def quota(self, limit, gpu_class=None, tenant=None):
        return quotas.create_quota(tenant or self.tenant, gpu_class, limit, actor=ACTOR)

    def order(self, gpu_class, count=1, name="hold", tenant=None, **fields):
        self.wait(0.001)
        return devices.order(
            tenant or self.tenant, self.cluster, gpu_class, name, count, actor=ACTOR, **fields
        )

    def hold(self, *args, **fields):
        device = self.order(*args, **fields)
        self.run_pass()
        assert self.fresh(device).phase == "Bound", device.message
        return device

    def reserve(self, gpu_class, nodes, gpus=8, name=None, tenant=None, hours=None, **fields):
        """`hours` are its start and its end, from now. Returns it after a pass."""
        tenant = tenant or self.tenant
        if hours:
            fields["starts_at"], fields["ends_at"] = (
                self.clock.now + timedelta(hours=each) for each in hours
            )
        name = name or f"reserved-{next(self.versions)}"
        made = reservations.create(
            tenant,
            self.cluster,
            gpu_class,
            name,
            tenant.name,
            nodes,
            gpus,
            actor=ACTOR,
            by_hoster=True,
            **fields,
        )
        self.run_pass()
        return self.fresh(made)

    def release(self, device):
        devices.release(device, actor=ACTOR)

    # What happens in the cluster.

    def serve(self, facts_type, served=True):
        found = [reading.read(facts_type, o) for o in self.objects.values() if facts_of(o) is facts_type]
        listing = store.Listing(next(self.versions), found, set(), self.clock.now, served)
        store.apply_listing(self.cluster.pk, kind_of(facts_type), listing, timedelta(days=999))

    def see(self, obj, gone=False):
        obj["metadata"].setdefault("uid", str(uuid.UUID(int=next(self.versions))))
        obj["metadata"].setdefault("creationTimestamp", self.clock.stamp)
        self.objects[obj["metadata"]["uid"]] = obj
        if gone:
            del self.objects[obj["metadata"]["uid"]]
        self.mirror(obj, gone)
        return obj

    def mirror(self, obj, gone):
        seen = replace(reading.read(facts_of(obj), obj), gone=gone)
        store.apply_changes(self.cluster.pk, kind_of(type(seen)), [store.Change(next(self.versions), seen)])

    def remove(self, *objects):
        for obj in objects:
            self.see(obj, gone=True)

    def node(self, name, gpu_class, gpus, **options):
        return self.see(manifests.node(name, {gpu_class.resource_name: gpus}, **options))

    def advertise(self, node, gpu_class, gpus):
        """As when its device plugin marks cards unhealthy: its capacity stays, unless this is more."""
        status, resource = node["status"], gpu_class.resource_name
        status["capacity"] = status["capacity"] | {
            resource: str(max(gpus, int(status["capacity"].get(resource, 0))))
        }
        status["allocatable"] = status["allocatable"] | {resource: str(gpus)}
        self.see(node)

    def set_ready(self, node, ready):
        self.report(node, "Ready", str(ready))

    def report(self, node, kind, status, **more):
        """Sets one of its conditions, as of now."""
        others = [each for each in node["status"]["conditions"] if each["type"] != kind]
        node["status"]["conditions"] = [
            *others,
            {"type": kind, "status": status, "lastTransitionTime": self.clock.stamp} | more,
        ]
        self.see(node)

    def admit(self, obj, user="someone", old=None, dry_run=False):
        """Through the webhook, but not into the mirror. Returns the object as the API server would store it."""
        self.wait(0.001)
        obj = copy.deepcopy(obj)
        if obj["kind"] == names.VM:
            obj["metadata"].setdefault("uid", str(uuid.UUID(int=next(self.versions))))
            obj["metadata"]["generation"] = old["metadata"]["generation"] + 1 if old else 1
        request = {
            "uid": "review",
            "namespace": obj["metadata"]["namespace"],
            "object": copy.deepcopy(obj),
            "oldObject": old,
            "dryRun": dry_run,
            "userInfo": {"username": user},
        }
        self.cluster.refresh_from_db()
        response = wsgi.respond(self.cluster, WEBHOOKS[obj["kind"]], request)
        if not response["allowed"]:
            raise Refused(response["status"]["message"])
        return jsonpatch.apply_patch(obj, json.loads(base64.b64decode(response.get("patch", "W10="))))

    def create(self, obj, **options):
        return self.see(self.admit(obj, **options))

    def launcher(self, vmi, **metadata):
        meta, spec = vmi["metadata"], vmi["spec"]
        seen = reading.read(facts.Vmi, vmi)
        pod = manifests.pod(
            f"virt-launcher-{meta['name']}-{next(self.versions)}",
            meta["namespace"],
            seen.requests,
            annotations=meta["annotations"] | metadata.get("annotations", {}),
            labels=dict([names.LAUNCHER_LABEL]) | metadata.get("labels", {}),
            volumes=[
                volume
                for volume in spec["volumes"]
                if "persistentVolumeClaim" in volume
                and not volume["persistentVolumeClaim"].get("hotpluggable")
            ],
        )
        return self.create(
            owned(pod, names.VMI, meta["name"], meta["uid"]), user=self.cluster.kubevirt_controller
        )

    def start(self, obj):
        """Creates a pod, or a VMI and its launcher, and lets passes run. Returns the object and its pod."""
        obj = self.create(obj)
        pod = obj if obj["kind"] == "Pod" else self.launcher(obj)
        self.settle()
        return obj, pod

    def finish(self, *objects, phase="Succeeded"):
        for obj in objects:
            obj["status"] = obj.get("status", {}) | {"phase": phase}
            self.see(obj)

    def bind(self, pod, node):
        pod["spec"] |= {"nodeName": node, "schedulingGates": []}
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.clock.stamp}
        pod["status"] = {"phase": "Running", "conditions": [scheduled]}
        return self.see(pod)

    # What gpuplane does.

    def run_pass(self, before_commit=None):
        """Returns the plan that it acted on. `before_commit` is what happens while it is deciding."""
        commit, plans = committing.commit, []

        def observed_commit(*arguments):
            if before_commit and not plans:
                before_commit()
            # A commit that fails must roll back its own writes, not the test's transaction.
            with transaction.atomic():
                plans.append(commit(*arguments))
            return plans[-1]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(committing, "commit", observed_commit)
            running.run(self.cluster.pk)
        if error := PassState.objects.get(cluster=self.cluster).error:
            raise PassFailed(error)
        return plans[-1] if plans else None

    def empty_plan(self):
        """A plan on which no step has worked yet. Nothing of it is committed."""
        snapshot = loading.load(self.cluster)
        return Plan(snapshot, snapshot.copy(), self.clock.now)

    def bind_pinned(self):
        """Does the scheduler's part. Returns whether there was a pod to bind."""
        pins = [(self.objects[uid], node) for uid, node in self.api.pins.items() if uid in self.objects]
        self.api.pins.clear()
        return bool([self.bind(pod, node) for pod, node in pins if pod["spec"].get("schedulingGates")])

    def obey_deletions(self):
        """Does the kubelets' part. Returns whether there was a pod to end."""
        pods = [
            o for o in self.objects.values() if o["kind"] == "Pod" and o["metadata"]["name"] in self.api.stops
        ]
        self.remove(*pods)
        return bool(pods)

    def settle(self):
        """Passes, with every pinned pod bound in between, until no more are."""
        self.run_pass()
        while self.bind_pinned():
            self.run_pass()

    # What can be seen.

    def fresh(self, row):
        """The row, read again, or None if it is gone."""
        if not type(row).objects.filter(pk=row.pk).exists():
            return None
        row.refresh_from_db()
        return row

    def on_demand(self):
        return list(GPUDevice.objects.filter(type="on_demand").order_by("created_at"))

    def workload(self, name):
        return Workload.objects.filter(name=name).first()

    def reasons(self, *objects):
        return [self.workload(obj["metadata"]["name"]).reason for obj in objects]

    def told(self, row):
        """The reasons of its events, oldest first."""
        return [event.reason for event in events.about(row).reverse()]

    def status(self, gpu_class):
        self.run_pass()
        return gpu_class.statuses.get()


def owned(obj, kind, name="owner", uid="owner-uid"):
    obj["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "uid": uid, "controller": True}]
    return obj


def nodes_of(*pods):
    """Those that they are bound to, or None."""
    return [each["spec"].get("nodeName") for each in pods]


def member(name, ask, group, size, namespace="acme", annotations=None, **options):
    """A pod of a Job that is a group."""
    marks = {names.GROUP: group, names.GROUP_SIZE: str(size)} | (annotations or {})
    return owned(pod(name, ask, namespace, marks, **options), "Job", group, f"{namespace}-{group}")


def _asking(ask):
    """A held device, an annotation such as "l40s=2", or {class: count} to name the resource directly."""
    if isinstance(ask, GPUDevice):
        return None, {names.DEVICES: ask.name}
    if isinstance(ask, str):
        return None, {names.GPUS: ask}
    return {gpu_class.resource_name: count for gpu_class, count in ask.items()}, {}


def _builder(build):
    def built(name, ask, namespace="acme", annotations=None, **options):
        gpus, ours = _asking(ask)
        return build(name, namespace, gpus, annotations=ours | (annotations or {}), **options)

    return built


pod, vmi, vm = _builder(manifests.pod), _builder(manifests.vmi), _builder(manifests.vm)
