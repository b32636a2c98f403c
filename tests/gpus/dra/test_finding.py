"""Discover GPUs and `cluster check`, for DRA devices and parts of cards."""

from fractions import Fraction

import pytest

from clusters import mirror
from clusters.objects.facts.devices import ResourceSlice
from controlplane.console.widgets import url
from controlplane.sandbox import dra, manifests
from gpus.admission.checks.dra import DraCheck
from gpus.allocation import translated
from gpus.inventory import discovery
from gpus.models import GPUClass
from tests.controlplane.console import signed_in, text_of
from tests.gpus.dra import A100, L4, MIG, parts

GPU, PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.product"


@pytest.fixture(autouse=True)
def nvidias_device_classes(world):
    for name, kind in ((dra.NVIDIA, "gpu"), (MIG, "mig"), ("vfio.gpu.nvidia.com", "vfio")):
        world.see(dra.device_class(name, dra.has(dra.NVIDIA, type=kind)))


def create_all(client=None):
    client = client or signed_in("operator")
    for proposal in discovery.discover().proposals:
        assert client.post(url(GPUClass, "add"), proposal.values).status_code == 302
    assert discovery.discover().proposals == []
    return {each.name: each for each in GPUClass.objects.all()}


def check(world):
    slices = mirror.live(world.cluster.pk, ResourceSlice)
    return DraCheck(translated.translator(world.cluster.pk, GPUClass.offers()), slices, has_v1=True)


def test_a_class_is_proposed_for_each_product_and_profile_and_none_for_other_devices(world):
    twin = dra.device("gpu-vfio-0", {"type": "vfio", "productName": A100})
    world.dra_node("n1", [*dra.cards(2, A100), *parts(14, "1g.10gb"), *parts(2, "3g.40gb"), twin])
    world.dra_node("n2", dra.cards(4, L4, memory="24Gi"))
    world.see(dra.resource_slice("n1", "compute-domain.nvidia.com", [dra.device("channel-0", {})]))
    client = signed_in("operator")
    assert "each 1/7 of a card" in text_of(client, url(GPUClass, "discover"))

    made = create_all(client)

    assert {name: (world.status(each).free, each.offer.fraction) for name, each in made.items()} == {
        "a100": (2, 1),
        "a100-1g-10gb": (14, Fraction(1, 7)),
        "a100-3g-40gb": (2, Fraction(3, 7)),
        "l4": (4, 1),
    }
    assert made["l4"].dra == {
        "device_class": dra.NVIDIA,
        "driver": dra.NVIDIA,
        "attributes": {"productName": L4},
    }
    assert (made["l4"].vendor, made["l4"].model, made["l4"].memory_mib) == ("nvidia", "L4", 24576)
    assert discovery.discover().others == []


@pytest.mark.parametrize(
    ("driver", "devices", "words"),
    [
        (dra.NVIDIA, [*dra.cards(1, A100), *dra.cards(1, L4, first=1)], "several products"),
        (dra.NVIDIA, parts(2, "1g.10gb", consumesCounters=[{"counterSet": "gpu-0"}]), "overlapping"),
        ("gpu.example.com", dra.cards(1), "no DeviceClass"),
        ("fpga.example.com", dra.cards(1), "aren't known as GPUs"),
    ],
)
def test_devices_that_no_proposal_would_sell_are_listed_with_the_reason(world, driver, devices, words):
    world.see(manifests.node("n1"))
    world.see(dra.resource_slice("n1", driver, devices))

    create_all()

    [(named, why)] = discovery.discover().others
    assert named == driver and words in why and "n1" in why


def test_a_second_product_on_a_node_is_proposed_once_it_has_a_device_class(world):
    world.dra_node("n1", [*dra.cards(1, A100), *dra.cards(2, L4, first=1)])
    world.see(dra.device_class("l4.example.com", dra.has(dra.NVIDIA, type="gpu", productName=L4)))

    assert {name: world.status(each).free for name, each in create_all().items()} == {"a100": 1, "l4": 2}


def test_no_device_plugins_class_is_proposed_for_a_node_that_sells_from_dra(world):
    world.dra_class()
    world.dra_node("n1", dra.cards(2), gpus={GPU: 2})

    found = discovery.discover()

    assert found.proposals == [] and "turn the device plugin off" in dict(found.others)[GPU]


@pytest.mark.parametrize(
    ("resource", "labels", "fraction"),
    [
        (GPU, {PRODUCT: "NVIDIA-A100", f"{GPU}.replicas": "1"}, 1),
        ("nvidia.com/mig-1g.10gb", {PRODUCT: "NVIDIA-A100", f"{GPU}.replicas": "4"}, Fraction(1, 7)),
        ("nvidia.com/mig-2g.12gb", {PRODUCT: "NVIDIA-A30"}, Fraction(1, 2)),
        ("nvidia.com/mig-1c.3g.40gb", {}, Fraction(1, 7)),
        (GPU, {PRODUCT: "NVIDIA-A100-SXM4-40GB-MIG-3g.20gb"}, Fraction(3, 7)),
        (GPU, {PRODUCT: "Tesla-T4-SHARED", f"{GPU}.replicas": "4"}, Fraction(1, 4)),
        (f"{GPU}.shared", {PRODUCT: "Tesla-T4", f"{GPU}.replicas": "10"}, Fraction(1, 10)),
        ("nvidia.com/mig-1g.5gb.shared", {"nvidia.com/mig-1g.5gb.replicas": "2"}, Fraction(1, 14)),
        (GPU, {f"{GPU}.replicas": "many"}, 1),
    ],
)
def test_the_part_of_a_card_comes_from_the_profile_and_the_time_slicing(world, resource, labels, fraction):
    world.see(manifests.node("n1", {resource: 8}, labels=labels))

    (made,) = create_all().values()

    assert made.offer.fraction == fraction


def test_nodes_that_slice_one_product_differently_get_different_classes(world):
    for replicas in ("2", "4"):
        labels = {PRODUCT: "Tesla-T4-SHARED", f"{GPU}.replicas": replicas}
        world.see(manifests.node(f"n{replicas}", {GPU: replicas}, labels=labels))

    assert [world.status(each).free * each.offer.fraction for each in create_all().values()] == [1, 1]


def test_the_check_names_devices_without_a_class_also_on_a_node_that_has_nothing_else(world):
    world.dra_class(attributes={"productName": A100})
    world.dra_node("sold", dra.cards(2, A100))
    world.see(dra.resource_slice("sold", "dra.net", [dra.device("eth1", {})]))
    assert check(world).uncovered() == ""

    world.dra_node("unsold", dra.cards(3, L4))

    assert "3 devices of the DRA driver gpu.nvidia.com, on unsold." in check(world).uncovered()


def test_the_check_names_the_nodes_whose_cards_are_offered_twice(world):
    world.dra_class()
    world.dra_node("once", dra.cards(2))
    world.see(manifests.node("plugin", {GPU: 2}))
    world.see(dra.resource_slice("plugin", "compute-domain.nvidia.com", [dra.device("channel-0", {})]))
    assert check(world).offered_twice() == ""

    world.dra_node("twice", dra.cards(2), gpus={GPU: 2})

    assert "both offer devices on twice." in check(world).offered_twice()


def test_the_check_names_device_classes_that_are_missing_or_unclear(world):
    world.dra_class()
    world.dra_node("n1", dra.cards(2))
    assert check(world).device_classes() == ""

    world.see(dra.device_class("anything", ""))
    world.see(dra.device_class("large", f"{dra.has(dra.NVIDIA)} && size(device.capacity) > 0"))
    for name, device_class, driver in (
        ("a", "large", dra.NVIDIA),
        ("b", "typo", dra.NVIDIA),
        ("c", MIG, "typo.io"),
    ):
        world.gpu_class(name, resource_name="", dra={"device_class": device_class, "driver": driver})

    said = check(world).device_classes()
    assert "can't read all the selectors of large" in said and "b needs the DeviceClass typo" in said
    assert "c names the driver typo.io" in said and "Claims of anything are refused" in said
