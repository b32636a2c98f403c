import io
import json
from decimal import Decimal
from pathlib import Path

import pytest
import yaml
from django.core.management import CommandError, call_command
from django.utils import timezone

from core import documents
from gpus.models import GPUClass, Quota
from tenants.models import Event, Tenant
from tenants.records import rehearsal
from tests.api import changing_nothing
from tests.factories import CloudCredentialFactory, GPUClassFactory, TenantFactory
from workers.models import MachinePool, WorkerPool


def rejection(apply, text):
    """The problems, one a line."""
    with changing_nothing(), pytest.raises(CommandError) as error:
        apply(text)
    headline, *problems = str(error.value).splitlines()
    assert headline == "Nothing was changed."
    return problems


def line_with(text, part):
    return next(number for number, line in enumerate(text.splitlines(), 1) if part in line)


def test_values_stay_what_was_typed(apply, example):
    assert apply(example).endswith("Created 10 and changed 0.\n")

    l40s, h100 = (GPUClass.objects.get(name=name) for name in ("l40s", "h100"))
    child, pool = Tenant.objects.get(name="no"), WorkerPool.objects.get()
    assert (l40s.mode, l40s.price_per_gpu_hour) == ("passthrough", Decimal("1.10"))
    assert (h100.memory_mib, h100.node_selector) == (81920, {"example.com/rack": "010", "weight": "5"})
    assert h100.tolerations[0]["tolerationSeconds"] == 300
    assert (child.parent.external_id, child.external_id) == ("Müller & Söhne", "007")
    assert (pool.cluster.name, pool.args, pool.env) == ("east", ["--scale", "1.50"], {"API_KEY": "hunter2"})
    assert MachinePool.objects.get().volumes == [{"size_gib": 500, "mount_path": "/data"}]
    assert set(Event.objects.filter(kind="tenant").values_list("actor", flat=True)) == {"command line"}


@pytest.mark.parametrize("typed", ["1/7", "0.14285714285714285"])
def test_a_part_of_a_card_is_applied_once_and_cleared_to_1(apply, export, typed):
    offer = "name: mig, vendor: nvidia, model: A100, mode: container, resource_name: nvidia.com/mig-1g.5gb"
    text = f"gpu-classes: [{{{offer}, gpu_fraction: {typed}}}]"

    assert 'gpu_fraction: "0.142857"' in apply(text)
    for again in (text, export()):
        assert apply(again).startswith("Nothing to change.")
    assert not Event.objects.filter(reason="Updated").exists()
    assert "gpu_fraction: A part of a card must be" in rejection(apply, text.replace(typed, "7"))[0]
    assert 'gpu_fraction: "0.142857" -> "1.00"' in apply(text.replace(typed, ""))


def test_a_providers_options_get_the_types_that_it_declares(apply, export, east):
    CloudCredentialFactory(name="aws", provider="ec2")
    pool = "name: burst, cluster: east, credential: aws, region: us-east-1, instance_type: g6.xlarge, image: ami-1"

    apply(
        f"machine-pools: [{{{pool}, replicas: 0, options: {{root_volume_gib: 500, instance_profile: 007}}}}]"
    )

    assert MachinePool.objects.get().options == {"root_volume_gib": 500, "instance_profile": "007"}
    assert apply(export()).startswith("Nothing to change.")


def test_a_pool_outside_its_credentials_allowed_regions_is_refused(apply, east):
    CloudCredentialFactory(name="aws", provider="ec2", allowed_regions=["eu-west-1"])
    pool = "name: burst, cluster: east, credential: aws, region: us-east-1, instance_type: g6.xlarge, image: ami-1"

    (problem,) = rejection(apply, f"machine-pools: [{{{pool}, replicas: 0}}]")

    assert "us-east-1 is not among the allowed_regions of aws: eu-west-1." in problem


def test_a_class_is_offered_to_a_tenant_that_the_same_file_creates(apply, export, east):
    offer = "name: l4, vendor: nvidia, model: L4, mode: container, resource_name: nvidia.com/gpu"
    apply(f"gpu-classes: [{{{offer}, clusters: [east], tenants: [late]}}]\ntenants: [{{name: late}}]")

    exported = export()
    (narrowed,) = yaml.safe_load(exported)["gpu-classes"]
    assert (narrowed["clusters"], narrowed["tenants"]) == (["east"], ["late"])
    assert apply(exported).startswith("Nothing to change.")

    apply("gpu-classes: [{name: l4, tenants: null}]")
    (opened,) = yaml.safe_load(export())["gpu-classes"]
    assert (opened["clusters"], opened.get("tenants")) == (["east"], None)


def test_a_classs_reserved_price_and_fabric_label_are_exported_applied_and_cleared(apply, export):
    def stored():
        return GPUClass.objects.values_list("reserved_price_per_gpu_hour", "fabric_label").get()

    offer = "name: l4, vendor: nvidia, model: L4, mode: container, resource_name: nvidia.com/gpu"
    apply(f"gpu-classes: [{{{offer}, reserved_price_per_gpu_hour: 2.10, fabric_label: example.com/spine}}]")
    exported = export()
    GPUClass.objects.all().delete()

    apply(exported)
    assert stored() == (Decimal("2.10"), "example.com/spine")
    assert apply(exported).startswith("Nothing to change.")

    apply("gpu-classes: [{name: l4, reserved_price_per_gpu_hour: null, fabric_label: null}]")
    assert stored() == (None, "")
    assert apply(export()).startswith("Nothing to change.")


def test_applying_again_changes_nothing(apply, example):
    apply(example)

    with changing_nothing():
        assert apply(example) == "Nothing to change. Entries checked: 10.\n"


def test_a_dry_run_shows_the_diff_without_secrets_and_changes_nothing(apply, example):
    assert "hunter2" not in apply(example)
    edited = example.replace("hour: 1.10", "hour: 1.25").replace("hunter2", "hunter3")

    with changing_nothing():
        printed = apply(edited + "---\ntenants: [{name: globex, suspended: yes}]", "--dry-run")

    assert printed.splitlines() == [
        "~ gpu-classes/l40s",
        '    price_per_gpu_hour: "1.10" -> "1.25"',
        "+ tenants/globex",
        "    suspended: true",
        "    vgpu_entitled: false",
        "~ worker-pools/east/training/render",
        "    env: API_KEY (values not shown)",
        "Dry run: would create 1 and change 2.",
    ]


def test_what_a_file_leaves_out_stays_and_what_it_leaves_empty_is_cleared(apply):
    GPUClassFactory(name="l4", node_selector={"a": "b"}, price_per_gpu_hour=1, max_count=2)
    TenantFactory(name="acme", external_id="7"), TenantFactory(name="globex")

    apply(
        "gpu-classes:\n- name: l4\n  node_selector:\n  price_per_gpu_hour:\ntenants:\n- name: acme\n  external_id:"
    )

    assert GPUClass.objects.values_list("node_selector", "price_per_gpu_hour", "max_count").get() == (
        {},
        None,
        2,
    )
    assert dict(Tenant.objects.values_list("name", "external_id")) == {"acme": "", "globex": ""}


SAVED_AS = {
    "a byte order mark and CRLF": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "several documents, some empty": lambda text: "---\n" + text.replace("\n\n", "\n---\n# nothing\n---\n"),
    "sections in any order": lambda text: "\n\n".join(reversed(text.split("\n\n"))),
    "JSON with quoted numbers": lambda text: json.dumps(documents.read(text)[0].value, indent="\t"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_means_the_same_however_it_was_saved(apply, example, form):
    assert apply(SAVED_AS[form](example), "--dry-run") == apply(example, "--dry-run")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "mode: container",
            "mode: shared",
            "gpu-classes/h100: mode: 'shared' is not one of passthrough, vgpu",
        ),
        ("hour: 2.45", "hour: 2,45", "prices/acme/h100: price_per_gpu_hour: A valid number is required."),
        ("limit: 16", "limt: 16", "quotas/acme: There is no field 'limt'. Did you mean limit?"),
        ("model: H100", "vendor: amd", "The key 'vendor' is already on line 10."),
        ("prices:", "price:", "There is no section 'price'. Did you mean prices?"),
        ("parent: acme", "parent: acne", "tenants/no: parent: Nothing is named acne."),
        ("    region: tor1", "\tregion: tor1", "Indent with plain spaces"),
        ("max_replicas: 3", "max_replicas: -3", "machine-pools/burst: max_replicas: Ensure this value is"),
    ],
)
def test_one_mistake_gives_one_line_that_names_it_and_nothing_is_applied(apply, example, old, new, said):
    (problem,) = rejection(apply, example.replace(old, new))

    assert problem.startswith(f"hoster.yaml, line {line_with(example, old)}: {said}")


def test_the_services_rules_hold_as_in_the_api(apply, example):
    (problem,) = rejection(apply, example.replace("limit: 16", "limit: 1"))

    assert "worker-pools/training/render: The quota of acme for all classes is 1 GPU" in problem


def test_every_faulty_entry_is_reported(apply):
    problems = rejection(apply, "tenants:\n- name: Acme\n- external_id: x\n- name: twin\n- name: twin")

    assert [problem.partition(". ")[0][:64] for problem in problems] == [
        "hoster.yaml, line 2: tenants/Acme: name: Use at most 63 lowercas",
        "hoster.yaml, line 3: tenants: name: This field is required.",
        "hoster.yaml, line 5: tenants/twin: This is already in hoster.yam",
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n", "line 1: The file is empty."),
        ('tenants: [{name: "a\\n\\e[0m"}]', r"line 1: tenants/a\n\x1b[0m: name: Use at most"),
        ("- name: acme", "line 1: Expected sections"),
        ("tenants:\n  name: acme", "line 1: tenants must be a list"),
        ("tenants:\n- acme", "line 2: An entry of tenants must have fields"),
        ("tenants:\n- name: [a]", "name: Not a valid string."),
        ("tenants:\n- name: a\n  id: 1", "line 3: tenants/a: There is no field 'id'."),
        ("tenants:\n- {name: a, parent: b}\n- {name: b, parent: a}", "line 2: tenants/a: parent: Nothing is"),
        ("tenants:\n- {name: a, parent: a}", "line 2: tenants/a: parent: Nothing is"),
        ("namespaces:\n- {name: a, tenant: {b: c}}", "line 2: namespaces/a: tenant: Give a name."),
    ],
)
def test_a_file_of_another_shape_is_explained(apply, text, said):
    assert said in rejection(apply, text)[0]


def test_what_cannot_change_is_refused(apply, acme, globex, l40s):
    GPUClassFactory(name="old", deleted_at=timezone.now())
    text = (
        "gpu-classes:\n- {name: l40s, model: L4}\n- {name: old}\nnamespaces:\n- {name: acme, tenant: globex}"
    )

    assert rejection(apply, text) == [
        "hoster.yaml, line 2: gpu-classes/l40s: model: The model of a GPU class can't change.",
        "hoster.yaml, line 3: gpu-classes/old: It is being deleted. Apply again once it is gone.",
        "hoster.yaml, line 5: namespaces/acme: tenant: The tenant of a namespace can't change.",
    ]


def test_a_files_quota_replaces_the_default_one(apply, settings):
    settings.GPUPLANE_DEFAULT_QUOTA = 4

    apply("tenants: [{name: a}, {name: b}]\nquotas: [{tenant: a, limit: 9}]")

    assert dict(Quota.objects.values_list("tenant__name", "limit")) == {"a": 9, "b": 4}


def test_a_namespace_does_not_override_a_stated_default_cluster(apply, east):
    text = "tenants: [{name: a, default_cluster: null}]\nnamespaces: [{tenant: a, cluster: east, name: a}]"
    apply(text)

    assert apply(text).startswith("Nothing to change.")


def test_several_files_and_standard_input_are_applied_as_one(apply, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"tenants: [{name: acme}]")))

    assert apply("quotas: [{tenant: acme, limit: 1}]", "-f", "-").endswith("Created 2 and changed 0.\n")


def test_a_missing_file_is_named(db):
    with pytest.raises(CommandError, match=r"Can't read missing\.yaml: No such file"):
        call_command("apply", "-f", "missing.yaml")


def test_an_export_rebuilds_the_same_configuration_without_its_secrets(apply, export, example):
    with rehearsal():
        apply(example)
        TenantFactory(name="null", external_id="1e3\x85\n'#\U0001f600")
        exported = export()
        assert apply(exported).startswith("Nothing to change.")
        assert WorkerPool.objects.get().env == {"API_KEY": "hunter2"}

    apply(exported)

    note, _, rest = exported.partition("\n")
    assert note == "# The env of worker-pools/east/training/render is left out, since it may hold secrets."
    assert export() == rest
    assert "hunter2" not in exported and "cloud-token" not in exported
    assert "price_per_gpu_hour: '1.10'" in exported


def test_an_export_does_not_take_back_the_machines_that_a_pool_added(apply, export, example):
    apply(example)
    exported = export()
    MachinePool.objects.update(replicas=2)

    assert apply(exported).startswith("Nothing to change.")


def test_an_export_leaves_out_a_withdrawn_class_and_its_quotas(apply, export, acme, l40s):
    Quota.objects.create(tenant=acme.tenant, gpu_class=l40s, limit=1)
    GPUClass.objects.update(deleted_at=timezone.now())

    assert "l40s" not in export()


def test_the_example_in_the_docs_applies(apply, east):
    page = (Path(__file__).parents[3] / "docs" / "configuration.md").read_text()

    assert apply(page.split("```yaml\n")[1].split("```")[0]).endswith("Created 7 and changed 0.\n")
