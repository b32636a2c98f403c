import json
from types import SimpleNamespace

import pytest

from clusters.objects import facts, reading
from controlplane.console.widgets import url
from controlplane.sandbox import manifests
from gpus.admission.checks import workloads
from gpus.inventory import discovery
from gpus.models import GPUClass
from tests.controlplane.console import signed_in, text_of

GPU, PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.product"
GPUS = (
    *(
        GPU,
        "nvidia.com/mig-1g.10gb",
        "nvidia.com/TU106_CARD",
        "nvidia.com/GH100_H100_SXM5_80GB",
        "amd.com/gpu",
    ),
    *(
        "nvidia.com/NVIDIA_L40S-24C",
        "gpu.intel.com/i915",
        "habana.ai/gaudi",
        "example.com/h100",
        "amd.com/cpx_nps4",
    ),
)
NO_GPUS = (
    *("nvidia.com/TU106_HIGH_DEFINITION_AUDIO_CONTROLLER", "nvidia.com/TU106_USB_3_1_HOST_CONTROLLER"),
    *(
        "nvidia.com/GH100_H100_NVSWITCH",
        "volcano.sh/vgpu-cores",
        "volcano.sh/vgpu-memory",
        "nvidia.com/gpumem",
    ),
    *("intel.com/sriov_netdevice", "nvidia.com/mlnxnics", "smarter-devices/fuse", "github.com/fuse"),
    *("gpu.intel.com/millicores", "devices.kubevirt.io/kvm"),
)
UNKNOWN = ("volcano.sh/vgpu-number", "example.com/widget", "nvidia.com/resibs1")


def create_all(client):
    for proposal in discovery.discover().proposals:
        assert client.post(url(GPUClass, "add"), proposal.values).status_code == 302
    assert GPUClass.offers().rivals == {}


def test_only_gpus_are_proposed_and_what_may_be_one_is_listed_apart(world):
    world.see(manifests.node("n1", dict.fromkeys((*GPUS, *NO_GPUS, *UNKNOWN), 1)))

    found = discovery.discover()

    assert {proposal.values["resource_name"] for proposal in found.proposals} == set(GPUS)
    assert {resource for resource, _ in found.others} == set(UNKNOWN)
    assert "example.com/widget" in text_of(signed_in("operator"), url(GPUClass, "discover"))


def test_a_proposal_takes_a_label_that_keeps_it_apart_from_an_existing_class(world):
    world.gpu_class("first", resource_name=GPU, node_selector={"pool": "a"})
    world.see(manifests.node("n1", {GPU: 8}, labels={"pool": "b", PRODUCT: "L4"}))

    [proposal] = discovery.discover().proposals

    assert json.loads(proposal.values["node_selector"]) == {"pool": "b", PRODUCT: "L4"}
    create_all(signed_in("operator"))


@pytest.mark.parametrize("has_class", [True, False])
def test_gpus_whose_class_could_only_conflict_get_advice_in_place_of_a_proposal(has_class, world):
    if has_class:
        world.gpu_class("l4", resource_name=GPU, node_selector={PRODUCT: "L4"})
    world.see(manifests.node("labelled", {GPU: 8}, labels={PRODUCT: "L4"}))
    world.see(manifests.node("bare", {GPU: 8}))

    create_all(signed_in("operator"))

    [(resource, advice)] = discovery.discover().others
    assert resource == GPU and "bare would conflict with l4" in advice and PRODUCT in advice


def test_a_class_that_conflicts_hides_no_gpus(world):
    world.gpu_class("first", resource_name=GPU, node_selector={PRODUCT: "L4"})
    world.gpu_class("loser", resource_name=GPU)
    world.see(manifests.node("n1", {GPU: 8}, labels={PRODUCT: "H100"}))

    [(_, advice)] = discovery.discover().others

    assert "Give loser a node selector" in advice


def test_the_cluster_check_counts_nodes_in_plain_english(world):
    nodes = [reading.read(facts.Node, manifests.node("n1", {GPU: 8}))]
    survey = SimpleNamespace(nodes=nodes, offers=GPUClass.offers())

    assert f"{GPU} (1 node)." in workloads.uncovered(survey)
