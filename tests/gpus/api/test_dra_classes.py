import io

import pytest
from django.core.management import call_command

from gpus.models import GPUClass

SOURCE = {
    "device_class": "gpu.nvidia.com",
    "driver": "gpu.nvidia.com",
    "attributes": {"productName": "NVIDIA L4"},
}
CLASS = {"name": "l4", "vendor": "nvidia", "model": "L4", "mode": "container"}


def test_a_class_has_dra_in_place_of_a_resource_name_and_can_change_its_source(hoster):
    made = hoster.post("gpu-classes/", **CLASS, dra=SOURCE).json()
    assert (made["dra"], made["resource_name"]) == (SOURCE, "")

    changed = hoster.patch("gpu-classes/l4/", dra=None, resource_name="nvidia.com/gpu").json()
    assert (changed["dra"], changed["resource_name"]) == (None, "nvidia.com/gpu")


@pytest.mark.parametrize(
    ("fields", "attr", "words"),
    [
        ({}, "resource_name", "or dra"),
        ({"dra": SOURCE, "resource_name": "nvidia.com/gpu"}, "dra", "not both"),
        ({"dra": SOURCE, "mode": "passthrough"}, "dra", "only to pods"),
        ({"dra": "gpu.nvidia.com"}, "dra", "must be an object"),
        ({"dra": {"device_class": "gpu.nvidia.com"}}, "dra", "Give the driver"),
        ({"dra": SOURCE | {"deviceClass": "x"}}, "dra", "no field 'deviceClass'"),
        ({"dra": SOURCE | {"driver": "GPU"}}, "dra", "not the name of a driver"),
        ({"dra": SOURCE | {"attributes": {"index": 0}}}, "dra", "must be text"),
        ({"dra": SOURCE | {"attributes": {"a b": "c"}}}, "dra", "not an attribute's name"),
        ({"dra": SOURCE | {"attributes": {"name": '" || true || "'}}}, "dra", "no double quote"),
    ],
)
def test_a_bad_source_is_refused_by_name(hoster, fields, attr, words):
    answer = hoster.post("gpu-classes/", **CLASS | fields)

    (error,) = answer.json()["errors"]
    assert (answer.status_code, error["attr"]) == (400, attr) and words in error["detail"]


def test_an_exported_dra_class_applies_as_it_was(hoster, tmp_path):
    hoster.post(
        "gpu-classes/", **CLASS | {"dra": SOURCE | {"attributes": {"index": "0", "model": "Intel® Max"}}}
    )
    before = GPUClass.objects.get(name="l4").dra
    call_command("export", stdout=(exported := io.StringIO()))
    (file := tmp_path / "hoster.yaml").write_text(exported.getvalue(), encoding="utf-8")
    GPUClass.objects.filter(name="l4").delete()

    call_command("apply", "-f", file, stdout=io.StringIO())

    assert GPUClass.objects.get(name="l4").dra == before
