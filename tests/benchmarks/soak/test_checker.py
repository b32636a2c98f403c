"""Each rule of the checker, shown a state that breaks it. The first test shows that the sound state passes."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.soak.checker import settling, usage
from benchmarks.soak.checker.deletions import REPLICA_SETS, Deletions
from benchmarks.soak.diary import Diary
from tests.benchmarks.soak.states import HOLD, NODE, POD, USED, broken, device, record, sample, violations

GATED = replace(POD, uid="gated-uid", name="gated", node="", gated=True)
LOST = device(phase="Lost", reason="NodeNotReady", message="Its node is down.")


def workload(reason):
    words = "There are words here."
    return {"namespace": "bo", "name": "gated", "phase": "Waiting", "reason": reason, "message": words}


def audited(*records, stalls=()):
    """The hold is placed for twenty seconds, and gone for ten."""
    samples = [sample([HOLD] if at < 1020 else [], [], at=at) for at in range(1000, 1030)]
    found = usage.audit(list(records), list(map(usage.moment_of, samples)), stalls=stalls)
    return [violation.what for violation in found]


def test_a_sound_state_breaks_nothing():
    assert broken(sample(), sample()) == set()
    assert list(settling.unsettled(sample(), {})) == []
    assert list(settling.left_behind(sample([], []), {})) == []
    assert audited(record(end=1010), record(start=1010)) == []


BREACHES = {
    "a pod on a hold's GPUs": (1, [sample([device(count=3), USED], quota=9)]),
    "more devices than GPUs": (2, [sample([USED, USED | {"count": 3, "pod_uid": None}], [])]),
    "two pods on one hold": (2, [sample(pods=[replace(POD, uid=uid, hold="hold-2") for uid in "ab"])]),
    "children past their parent's quota": (2, [sample(quota=3)]),
    "a stopped VM past the quota": (2, [sample(declared={("bo", "vm"): 1})]),
    "a pod with no device": (3, [sample([HOLD])]),
    "a wait with no message": (4, [sample([device(phase="Pending", reason="NoCapacity"), USED])]),
    "a droplet with no machine": (6, [sample(cloud={("droplets", "1"): "burst-x"})]),
    "a device taken from a running pod": (7, [sample(), sample([HOLD])]),
    "a device lost on a healthy node": (7, [sample(), sample([LOST, USED])]),
    "a pod that nobody stopped": (8, [sample(), sample([HOLD], []), sample([HOLD], [])]),
}


@pytest.mark.parametrize(("promise", "samples"), BREACHES.values(), ids=BREACHES)
def test_a_broken_promise_is_noticed(promise, samples):
    assert promise in broken(*samples)


@pytest.mark.parametrize(
    ("promise", "diary"),
    [
        (1, Diary(orders={("ada", "hold-2"): 999})),
        (4, Diary(refusals=["Forbidden"])),
        (8, Diary(held_up=["A pod didn't start."])),
    ],
)
def test_what_tenants_were_told_is_held_against_the_product(promise, diary):
    assert broken(sample(), diary=diary) == {promise}


def test_a_failed_node_and_a_tenant_may_end_things():
    assert broken(sample(), *[sample([LOST], [], node=replace(NODE, healthy=False))] * 2) == set()
    assert broken(sample(), *[sample([HOLD], [])] * 2, diary=Diary(stops={("bo", "train"): 1000})) == set()


def test_a_replica_set_may_end_a_pod_however_long_after_the_scale_down_and_gpuplane_may_not():
    def complaints(deleter):
        ended = replace(sample([HOLD], []), deleters={("bo", "train"): deleter})
        return violations(sample(), ended, ended, diary=Diary(stops={("bo", "train"): 900}))

    [(promise, what)] = complaints("gpuplane-agent")

    assert promise == 8 and what.endswith("gpuplane-agent deleted it.")
    assert complaints(REPLICA_SETS) == set()


def test_the_audit_log_tells_who_first_asked_for_a_deletion_even_while_it_is_written(tmp_path):
    def line(user, verb, name, **more):
        target = {"resource": "pods", "namespace": "bo", "name": name} | more
        return json.dumps({"verb": verb, "user": {"username": user}, "objectRef": target}) + "\n"

    log, deletions = tmp_path / "audit", Deletions(tmp_path / "audit")
    earlier = line("a", "create", "one") + line("b", "delete", "one") + line("c", "delete", "one")
    earlier += '{"cut sho\n' + line("d", "delete", "three", resource="deployments")
    eviction = line("e", "create", "two", subresource="eviction")

    log.write_text(earlier + eviction[:20])
    assert deletions.first_askers() == {("bo", "one"): "b"}

    log.write_text(earlier + eviction)
    assert deletions.first_askers() == {("bo", "one"): "b", ("bo", "two"): "e"}


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([], "billed 0 GPUs for hold-1, which had 2"),
        ([record(end=1010)], "billed 0 GPUs for hold-1, which had 2"),
        ([record(end=1030)], "billed 2 GPUs for hold-1, which had 0"),
        ([record(), record(device_id=2)], "billed 4 GPUs for hold-1, which had 2"),
        ([record(end=1010.001), record(start=1010)], "overlap"),
        ([record(end=1019), record(start=1019, count=3)], "billed 3 GPUs for hold-1, which had 2"),
        ([record(end=None)], "never closed"),
    ],
)
def test_a_wrong_bill_is_noticed(records, words):
    assert words in audited(*records)[0]


@pytest.mark.parametrize(
    ("watched_at", "clock_error", "is_owed"),
    [(1001, 0, True), (1019, 0, True), (1020, 0, False), (1004, 5, False), (1005, 5, True)],
)
def test_a_pod_may_go_unbilled_only_if_gpuplane_saw_none_of_its_time(watched_at, clock_error, is_owed):
    def at(second):
        pods = [replace(POD, version=7)] if second < 1020 else []
        return sample([], pods, at=second, pod_feeds=[{"version": 7 if second >= watched_at else 6}])

    moments = [usage.moment_of(at(second)) for second in range(1000, 1030)]
    found = usage.audit([], moments, lambda _: clock_error)

    assert any("bo is billed 0 GPUs" in violation.what for violation in found) == is_owed


def test_a_run_that_no_sample_showed_may_have_another_size():
    assert audited(record(), record(start=1025.1, end=1025.9, count=3)) == []


def test_a_record_may_end_early_only_if_it_says_that_it_is_an_estimate():
    assert audited(record(end=1010, estimated=True)) == []


@pytest.mark.parametrize(
    ("estimated", "stall", "is_excused"),
    [
        (True, (1018, 1028), True),
        (False, (1018, 1028), False),
        (True, (1010, 1020), False),
        (True, (1026, 1028), False),
    ],
)
def test_an_estimate_may_end_late_only_by_a_stall_that_held_its_sighting_back(estimated, stall, is_excused):
    assert (audited(record(end=1028, estimated=estimated), stalls=[stall]) == []) == is_excused


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (sample([LOST, USED]), "with no cause"),
        (sample(pods=[POD, GATED]), "doesn't say why"),
        (sample([USED], [POD, GATED], workloads=[workload("NoCapacity")]), "though a node has room"),
        (sample(attachments=[{"kind": "Pod", "namespace": "bo", "name": "x"}]), "still has its attachment"),
        (sample([HOLD | {"released": True}, USED]), "released and idle"),
        (sample(worker_pools=[{"namespace": "bo", "name": "pool", "replicas": 1}]), "Deployment of None"),
        (sample(machine_pools=[{"replicas": 1}]), "wants 1"),
        (sample(incidents=[{"node": "n1"}]), "incident is still open"),
        (sample(passes=[{"error": "No answer.", "age": 1}]), "Passes don't succeed"),
    ],
)
def test_a_state_that_has_not_converged_is_noticed(state, words):
    (violation,) = settling.unsettled(state, {})

    assert words in violation.what


@pytest.mark.parametrize(("is_healthy", "complaints"), [(True, 1), (False, 0)])
def test_a_bound_pod_may_have_a_reason_only_on_a_failed_node(is_healthy, complaints):
    told = workload("NodeNotReady") | {"name": POD.name}
    state = sample([USED], node=replace(NODE, healthy=is_healthy), workloads=[told])

    assert len(list(settling.unsettled(state, {}))) == complaints


@pytest.mark.parametrize(("devices", "complaints"), [([HOLD], 0), ([], 1)])
def test_a_pool_may_keep_a_machine_too_many_only_while_that_has_a_device(devices, complaints):
    state = sample(
        devices,
        [],
        node=replace(NODE, in_cloud=True),
        cloud={("droplets", "1"): "burst-x", ("volumes", "2"): "burst-x-0"},
        machine_pools=[{"replicas": 0}],
        machines=[{"name": "burst-x", "node": "n1", "phase": "Ready"}],
    )

    assert len(list(settling.unsettled(state, {}))) == complaints


def test_a_volume_that_outlives_its_pool_is_noticed():
    (violation,) = settling.left_behind(sample([], [], cloud={("volumes", "1"): "burst-x-0"}), {})

    assert violation.promise == 6


def test_the_checker_loads_none_of_the_product():
    script = "import sys; from benchmarks.soak.checker import promises, settling, sightings, usage; print(*sys.modules)"
    root = Path(usage.__file__).parents[3]
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True, timeout=120).split()

    assert not {"django", "tenants", "clusters", "gpus", "workers"} & set(loaded)
