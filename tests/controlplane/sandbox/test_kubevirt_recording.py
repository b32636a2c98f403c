"""Holds the stand-in to a recording of KubeVirt v1.9.0's own controller, and to its CRDs."""

import json

import jsonschema
import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.kubevirt import rendering, statuses
from controlplane.sandbox.kubevirt.definitions import DATA_VOLUMES, DEFINITIONS
from tests.kubevirt_data import DATA, closed, definitions_by_kind, needs_data

pytestmark = needs_data


@pytest.fixture(scope="module")
def recording():
    return json.loads((DATA / "start-and-stop.json").read_text())


@pytest.fixture(scope="module")
def real_definitions():
    return definitions_by_kind()


def verdicts(status):
    return {(each["type"], each["status"], each.get("reason")) for each in status["conditions"]}


def test_the_vmi_is_the_one_that_kubevirt_sent_for_admission(recording):
    vm = recording["snapshots"]["gated"]["vm"]
    vm = vm | {"metadata": vm["metadata"] | {"generation": 1}}
    review = recording["reviews"][0]
    real = review.get("request", review)["object"]["metadata"]
    ours = rendering.vmi_of(vm)["metadata"]
    assert ours == {field: value for field, value in real.items() if field != "managedFields"}


def test_the_launcher_asks_the_scheduler_for_the_same_as_the_real_one(recording):
    gated = recording["snapshots"]["gated"]
    real, ours = gated["pods"][0], rendering.launcher_of(gated["vmi"])

    for field in ("generateName", "labels", "ownerReferences"):
        assert ours["metadata"][field] == real["metadata"][field]
    assert ours["metadata"]["annotations"].items() <= real["metadata"]["annotations"].items()
    assert ours["metadata"]["annotations"]["gpuplane.io/devices"] == "a"
    for field in ("nodeSelector", "affinity", "restartPolicy", "terminationGracePeriodSeconds"):
        assert ours["spec"][field] == real["spec"][field]
    for field in ("containers", "initContainers"):
        assert ours["spec"][field][0]["name"] == real["spec"][field][0]["name"]
        assert ours["spec"][field][0]["resources"] == real["spec"][field][0]["resources"]


def test_statuses_pass_through_the_recorded_moments(recording):
    status = {}
    for name, moment in recording["snapshots"].items():
        vmi = {}
        if real := moment["vmi"]:
            status = statuses.vmi_status(real | {"status": status}, moment["pods"])
            vmi = real | {"status": status}
            for field in ("phase", "nodeName", "activePods"):
                assert status.get(field) == real["status"].get(field), name
            assert verdicts(status) == verdicts(real["status"]), name
        ours, real = statuses.vm_status(moment["vm"], vmi), moment["vm"]["status"]
        for field in ("printableStatus", "created", "runStrategy", "desiredGeneration"):
            assert ours.get(field) == real.get(field), name
        assert verdicts(ours) == verdicts(real), name
    assert name == "stopped"


def test_our_definitions_have_the_real_names_and_subresources(real_definitions):
    ours = {each["spec"]["names"]["kind"]: each["spec"] for each in (*DEFINITIONS, DATA_VOLUMES)}
    assert len(real_definitions) == 4
    for kind, real in real_definitions.items():
        assert ours[kind]["names"].items() <= real["names"].items()
        assert (ours[kind]["group"], ours[kind]["scope"]) == (real["group"], real["scope"])
        for field in ("name", "subresources"):
            assert ours[kind]["versions"][0].get(field) == real["versions"][0].get(field)


def test_what_the_sandbox_writes_is_valid_under_the_real_schemas(real_definitions):
    gpus = {"example.com/gpu": 2}
    vm = manifests.vm("vm", "a", gpus, claims=["data"])
    vm["metadata"] |= {"uid": "vm-uid", "generation": 1}
    typed = manifests.vm("typed", "a", instancetype="large")
    typed["metadata"] = vm["metadata"]
    vmi = rendering.vmi_of(typed, manifests.instancetype("large", gpus))
    vmi["status"] = statuses.vmi_status(vmi, [], "refused")
    vm["status"] = statuses.vm_status(vm, vmi, "refused")

    for written in (vm, typed, vmi, manifests.vmi("vmi", "a", gpus), manifests.kubevirt(list(gpus))):
        schema = real_definitions[written["kind"]]["versions"][0]["schema"]["openAPIV3Schema"]
        jsonschema.Draft4Validator(closed(schema)).validate(written)
