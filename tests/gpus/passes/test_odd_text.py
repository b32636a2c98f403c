"""Nothing in any field of any object stops admission, the mirror or a pass, or keeps a neighbour waiting.

Each example puts an odd value in every field that is read, a field at a time.
"""

import functools
import itertools
import json
from contextlib import suppress

import msgspec
import pytest
from django.apps import apps
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from clusters.kube import answers
from clusters.mirror import KINDS, kind_of, store
from clusters.objects import reading
from controlplane.sandbox import dra
from gpus.models import Workload
from tenants.models import Event
from tests import samples
from tests.world import Refused, pod, temporary_world

NUL, LONG = "da\0ta", "x" * 5000
TOO_MANY = (str(2**31), "9e30", 2**31, 10**30)
odd_values = st.one_of(
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["", "/", "a/b/c", "..", "%s{0}", "\ud800", "\x1b[2J", "é" * 300, "-1", "1e100"]),
    st.sampled_from(["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "2026-01-30T12:00:00"]),
    st.sampled_from([*TOO_MANY, -1, 0, 1e308, None, True, [], {}, [[]], [{}], [None], {"a": {"b": 1}}]),
    st.just(json.loads("[" * 300 + "]" * 300)),
)
# One example is hundreds of objects.
few_examples = settings(max_examples=max(1, settings().max_examples // 20))
odd_lists = st.lists(odd_values, min_size=13, max_size=13, unique_by=ascii)
uids = (f"uid-{number}" for number in itertools.count())
# The API server checks or writes these itself.
NOT_THE_OWNERS = [("kind",), ("metadata", "uid"), ("metadata", "namespace"), ("metadata",)]


@functools.cache
def fields_read(kind, sample):
    """The paths in the sample, given as JSON, whose value makes a difference to its facts."""
    obj = json.loads(sample)

    def outcome(changed):
        with suppress(reading.Malformed):
            return reading.read_whole(kind, changed)

    usual = outcome(obj)
    assert usual
    return [
        path
        for path in samples.paths(obj)
        if tuple(step for step in path if step is not samples.KEY) not in NOT_THE_OWNERS
        and outcome(samples.with_value(obj, path, "probe")) != usual
    ]


def variants(kind, obj, values):
    """For each field that is read: its path, and its odd value. Text goes only where text is expected."""
    is_text_only = len(values) == 1
    for path, value in zip(fields_read(kind, json.dumps(obj)), itertools.cycle(values)):
        if not is_text_only or path[-1] is samples.KEY or isinstance(samples.at(obj, path), str):
            yield path, value


def mirror(world, kind, *objects):
    """As the watcher does it, from the bytes on. Returns the facts of those that can be read."""
    page = answers.decode(json.dumps({"items": objects}).encode())
    seen = [facts for obj in page["items"] if (facts := store.readable(kind_of(kind), obj))]
    store_facts(world, kind, seen)
    return seen


def store_facts(world, kind, seen):
    changes = [store.Change(next(world.versions), facts) for facts in seen]
    store.apply_changes(world.cluster.pk, kind_of(kind), changes)


def admitted(world, obj):
    """What admission refuses arrives all the same, as it would by a later edit or in observe mode."""
    # The admission server answers 400 to a lone surrogate.
    if is_utf8(obj):
        with suppress(Refused):
            obj = world.admit(obj)
    obj["metadata"]["uid"] = next(uids)
    return obj


def is_utf8(obj):
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(obj)


def furnish(world):
    tolerations = samples.placement()["tolerations"]
    gpu = world.gpu_class("card", tolerations=tolerations)
    world.gpu_class("guest-card", "passthrough", tolerations=tolerations)
    source = dict.fromkeys(("device_class", "driver"), dra.NVIDIA)
    world.gpu_class("claimed-card", resource_name="", dra=source, tolerations=tolerations)
    world.add_tenant("globex")
    world.node("neighbours-node", gpu, 1000, labels={"for": "globex"})
    around = samples.surroundings()
    for kind, obj in around:
        obj["metadata"]["uid"] = next(uids)
        mirror(world, kind, obj)
    return gpu, around


def check_that_a_neighbour_starts(world, gpu, values):
    neighbour = world.create(pod("neighbour", {gpu: 1}, "globex", nodeSelector={"for": "globex"}))
    world.settle()
    world.restart()
    world.run_pass()

    assert neighbour["spec"].get("nodeName") == "neighbours-node"
    assert text_that_postgresql_would_refuse() == []
    if not any(value in TOO_MANY for value in values):
        assert list(Event.objects.filter(reason="ObjectSkipped").values_list("message", "detail")) == []


def text_that_postgresql_would_refuse():
    """SQLite takes all of it."""
    return [
        (model.__name__, field.name, value)
        for model in [*apps.get_app_config("gpus").get_models(), Event]
        for row in model._default_manager.all()
        for field in model._meta.concrete_fields
        if (value := getattr(row, field.attname)) and isinstance(value, str | list | dict)
        if "\\u0000" in json.dumps(value).replace("\\\\", "") or len(value) > (field.max_length or 10_000)
    ]


def test_every_mirrored_kind_has_a_sample():
    assert {*samples.WORKLOADS, *dict(samples.surroundings())} == {kind.facts for kind in KINDS}


@pytest.mark.parametrize("build", [samples.new_pod, samples.vmi])
def test_the_samples_fit_together_so_that_placing_goes_through_all_of_them(world, build):
    furnish(world)

    _, started = world.start(build())

    assert started["spec"].get("nodeName") == samples.NODE, Workload.objects.get().message


@pytest.mark.long
@pytest.mark.parametrize("kind", samples.WORKLOADS, ids=lambda kind: kind.__name__)
@few_examples
@given(values=odd_lists)
@example(values=[NUL])
@example(values=[LONG])
def test_odd_workloads_stop_nobody_else(db, kind, values):
    with temporary_world() as world:
        gpu, _ = furnish(world)
        odd = []
        for obj in (build() for build in samples.WORKLOADS[kind]):
            for path, value in variants(kind, obj, values):
                obj["metadata"]["name"] = f"odd-{len(odd)}"
                for owner in obj["metadata"].get("ownerReferences", []):
                    owner["uid"] = next(uids)
                odd.append(admitted(world, samples.with_value(obj, path, value)))
        seen = mirror(world, kind, *odd)
        world.run_pass()
        # Long enough for every grace to run out.
        world.wait(3600)

        check_that_a_neighbour_starts(world, gpu, values)

        store_facts(world, kind, [replace(facts, gone=True) for facts in seen])
        world.run_pass()


@pytest.mark.parametrize("count", [str(2**31), "9e30"])
def test_more_gpus_than_a_column_can_count_stop_nobody_else(world, count):
    gpu, _ = furnish(world)
    machine, running = samples.vm(), samples.bound_pod(phase="Running")
    machine["spec"]["template"]["spec"]["domain"]["resources"]["limits"][samples.VM_GPU] = count
    running["spec"]["containers"][0]["resources"]["limits"][samples.POD_GPU] = count
    world.see(machine)
    world.see(running)

    check_that_a_neighbour_starts(world, gpu, [count])


@pytest.mark.long
@few_examples
@given(values=odd_lists)
@example(values=[NUL + LONG])
def test_odd_nodes_volumes_and_settings_stop_nobody_else(db, values):
    with temporary_world() as world:
        gpu, around = furnish(world)
        world.create(samples.vm())
        user = None
        for kind, obj in around:
            for path, value in variants(kind, obj, values):
                mirror(world, kind, samples.with_value(obj, path, value))
                if user:
                    world.remove(user)
                user = samples.new_pod()
                user["metadata"]["name"] = next(uids)
                user = world.create(user)
                world.run_pass()
                assert world.workload(user["metadata"]["name"])
            mirror(world, kind, obj)

        check_that_a_neighbour_starts(world, gpu, values)
