"""Samples for the checker, made by hand. The usual one is sound: ada's hold and bo's pod fill a node."""

from benchmarks.soak.checker.promises import Promises
from benchmarks.soak.checker.queries import QUERIES
from benchmarks.soak.checker.reading import Cluster, Node, Pod, Sample
from benchmarks.soak.diary import Diary

GPU = "nvidia.com/gpu"
NODE = Node("node-uid", GPU, 4)
POD = Pod("pod-uid", "bo", "train", GPU, 2, node="n1", created_at=1000)


def device(**fields):
    flags = "released shared is_addition spot lend lent reclaimed reclaiming put_out"
    row = {"name": "hold-1", "tenant": "ada", "resource": GPU, "count": 2, "held": True, "phase": "Bound"}
    row |= {"node": "n1", "reason": "", "message": "", "for_vm": ""} | dict.fromkeys(flags.split(), False)
    row |= dict.fromkeys(("pod_uid", "within", "reservation", "firm_end")) | fields
    return {"workload_uid": row["pod_uid"], "placed": row["phase"] in ("Bound", "Attached")} | row


def device_of(pod, **fields):
    own = {"name": f"{pod.name}-1", "tenant": pod.namespace, "count": pod.gpus, "pod_uid": pod.uid}
    return device(**own | {"held": False, "phase": "Attached"} | fields)


HOLD, USED = device(), device_of(POD)


def sample(devices=(HOLD, USED), pods=(POD,), node=NODE, at=1000, cloud=None, declared=None, quota=4, **rows):
    cluster = Cluster(at, {pod.uid: pod for pod in pods}, {"n1": node}, declared or {})
    ledger = {table: [] for table in QUERIES} | {
        "clock": [{"now": at}],
        "passes": [{"error": "", "age": 0, "succeeded_at": at}],
        "devices": list(devices),
        "quotas": [{"name": "group", "limit": quota, "members": ["ada", "bo"]}],
    }
    return Sample(cluster, ledger | rows, cluster, cloud or {})


def lasting(*arguments, seconds=130, **named):
    """The same state, every second."""
    return [sample(*arguments, at=at, **named) for at in range(1000, 1000 + seconds)]


def violations(*samples, diary=None):
    promises = Promises(diary or Diary())
    return {violation for each in samples for violation in promises.check(each)}


def broken(*samples, diary=None):
    return {violation.promise for violation in violations(*samples, diary=diary)}


def record(start=1000, end=1020, **fields):
    usual = {"tenant": "ada", "device_id": 1, "occupant_id": None, "device": "hold-1", "kind": "held"}
    return usual | {"workload": "", "count": 2, "estimated": False, "start": start, "end": end} | fields
