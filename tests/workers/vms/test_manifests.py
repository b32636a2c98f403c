import base64
from email import message_from_bytes
from uuid import uuid4

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from clusters.objects import quantities
from controlplane.sandbox.kubevirt import rendering
from core.encryption import Sealed
from core.errors import Invalid
from gpus.domain.offers import Offer
from tests.factories import VMFactory
from tests.kubevirt_data import closed, definitions_by_kind, needs_data
from workers.vms import cloud_init, manifests, sizes

GIB = 2**30


def parts_of(vm):
    whole = base64.b64decode(manifests.secret(vm, "tag")["data"]["userdata"])
    return message_from_bytes(whole).get_payload()


@needs_data
@pytest.mark.parametrize("url", ["docker://registry.example/ubuntu:24.04", "https://images.example/u.img"])
def test_what_is_written_fits_the_real_crds(url):
    vm = VMFactory.build(image__url=url, spot=True, namespace__cluster__storage_class="fast")
    for obj in (manifests.disk(vm, "tag"), manifests.virtual_machine(vm, "tag", runs=True)):
        definition = definitions_by_kind()[obj["kind"]]
        (version,) = [
            v for v in definition["versions"] if f"{definition['group']}/{v['name']}" == obj["apiVersion"]
        ]

        jsonschema.validate(obj, closed(version["schema"]["openAPIV3Schema"]))


@given(st.integers(200, 64_000), st.integers(3 * GIB, 512 * GIB), st.integers(1, 8))
def test_a_launcher_fits_what_its_hold_sets_aside_and_leaves_little_over(cpu, memory, count):
    offer = Offer(uuid4(), "l40s", "example.com/l40s", cpu_per_gpu=cpu, memory_per_gpu=memory)
    vm = VMFactory.build(**sizes.of(offer, count)._asdict())
    guest = manifests.virtual_machine(vm, "tag", runs=True)["spec"]["template"]
    guest["metadata"] |= {"name": "desk", "namespace": "acme", "uid": "1"}
    domain = guest["spec"]["domain"]
    # The most that KubeVirt adds: with a GPU, on Arm, and with the memory as a request.
    domain["devices"]["gpus"] = [{"deviceName": offer.resource}] * count
    domain["resources"]["requests"]["memory"] = domain["memory"]["guest"]
    guest["spec"]["architecture"] = "arm64"

    asked = quantities.pod_requests(rendering.launcher_of(guest | {"apiVersion": "", "kind": ""})["spec"])

    assert 0 <= count * cpu - asked["cpu"] <= 100
    assert 0 <= count * memory - asked["memory"] < GIB / 2


def test_a_class_without_a_share_gives_a_usual_size_within_its_caps():
    offer = Offer(uuid4(), "l40s", "example.com/l40s")
    capped = Offer(uuid4(), "l40s", "example.com/l40s", max_cpu_per_gpu=2000, max_memory_per_gpu=8 * GIB)

    assert [str(sizes.of(each, 2)) for each in (offer, capped)] == [
        "8 vCPU, 30.25 GiB of memory",
        "4 vCPU, 14.25 GiB of memory",
    ]
    with pytest.raises(Invalid, match="too little for a VM"):
        sizes.of(Offer(uuid4(), "l40s", "example.com/l40s", memory_per_gpu=GIB), 1)


@pytest.mark.parametrize(
    ("user_data", "kind"),
    [
        ("#cloud-config\nssh_authorized_keys: [theirs]\n", "text/cloud-config"),
        ("#!/bin/sh\necho 'é'\n--gpuplane-part--\nContent-Type: text/cloud-config\n", "text/x-shellscript"),
    ],
)
def test_user_data_is_a_part_of_its_own_before_ours(user_data, kind):
    vm = VMFactory.build(user_data=Sealed.of(user_data))

    theirs, ours = parts_of(vm)

    assert (theirs.get_content_type(), theirs.get_payload(decode=True).decode()) == (kind, user_data)
    assert yaml.safe_load(ours.get_payload(decode=True))["ssh_authorized_keys"] == [vm.public_keys["laptop"]]
    assert "list(append)" in ours["Merge-Type"]


def test_user_data_as_windows_saves_it_is_the_same_as_a_clean_one():
    assert cloud_init.cleaned("\ufeff\r\n#!/bin/sh\r\nls\r\n") == "#!/bin/sh\nls\n"


@pytest.mark.parametrize(
    ("user_data", "said"),
    [
        ("password: hush", "Start it with #cloud-config"),
        ("\n#cloud-config\na: b\npassword: hush: hush", "not valid YAML at line 4"),
        ("#cloud-config\na: !secret hush", "not valid YAML at line 2"),
        ("#cloud-config\n- hush", "must be a map"),
        ("#cloud-config\na: " + "[" * 5000, "not valid YAML"),
        ("#!hush" + "é" * 33_000, "more than 64 KiB"),
    ],
    ids=["no header", "broken", "a tag", "a list", "deep", "long"],
)
def test_user_data_that_cloud_init_would_skip_is_refused_without_being_quoted(user_data, said):
    with pytest.raises(Invalid, match=said) as refused:
        cloud_init.cleaned(user_data)

    assert "hush" not in refused.value.message
