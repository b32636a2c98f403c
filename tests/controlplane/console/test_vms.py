"""What the pages of VMs say, and a tenant's home and onboarding."""

import re

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from django.utils import timezone

from clusters.models import Cluster, Namespace
from controlplane.console.widgets import url, url_of
from controlplane.sandbox import manifests
from gpus.models import GPUClass, Quota
from tenants.models import Member, Tenant
from tests import factories
from tests.api import changing_nothing, client_of
from tests.controlplane.console import one_of_everything, signed_in, tally, text_of
from tests.controlplane.console.forms import agree, submit, words_of
from workers.models import VM, SSHKey


@pytest.fixture
def owner(rows):
    GPUClass.objects.filter(name="guest").update(
        price_per_gpu_hour="1.5", cpu_per_gpu="8", memory_per_gpu="32Gi"
    )
    guest = GPUClass.objects.get(name="guest")
    factories.ClassStatusFactory(
        cluster=rows[Cluster], gpu_class=guest, free=2, hold_obstacles=[[8, "NO_FREE_GPUS"]]
    )
    return signed_in("tenant-owner", rows[Tenant])


@pytest.mark.parametrize(
    ("count", "terms", "said"),
    [
        (
            2,
            "kept",
            "62.25 GiB of memory While it runs 3.00 USD an hour While it is stopped 3.00 USD an hour It would start",
        ),
        (3, "on-demand", "4.50 USD an hour While it is stopped 0.00 USD an hour It would wait"),
        (5, "kept", "The quota of acme for all classes is 5 GPUs"),
        (1, "spot", "has no spot price"),
        ("many", "kept", "Fill in the GPUs"),
    ],
    ids=["now", "later", "over quota", "no spot", "nonsense"],
)
def test_the_form_quotes_the_size_both_prices_and_whether_it_would_start(count, terms, said, owner, rows):
    Quota.objects.update(limit=5, gpu_class=None)
    asked = {
        "namespace": rows[Namespace].pk,
        "gpu_class": rows[VM].gpu_class_id,
        "count": count,
        "terms": terms,
    }

    with changing_nothing():
        quote = text_of(owner, url(VM, "add"), quote="", **asked)

    assert said in " ".join(re.sub("<[^>]*>", " ", quote).split())


@pytest.mark.parametrize(
    ("count", "said"), [(3, "There is room"), (4, "It would wait"), (6, "The quota of acme")]
)
def test_a_resize_is_quoted_with_the_gpus_that_the_vm_holds(count, said, owner, rows):
    vm = rows[VM]
    Quota.objects.update(limit=6, gpu_class=None)
    where = {"tenant": vm.tenant, "cluster": vm.cluster, "gpu_class": vm.gpu_class}
    factories.NodeFactory(cluster=vm.cluster, name="home", gpus={"guest": tally(held_idle=1, free=2)})
    factories.DeviceFactory(**where, name=vm.stem, for_vm=vm.key, bound=True, node="home")

    with changing_nothing():
        quote = text_of(
            owner, url_of(vm, "resize"), quote="", gpu_class=vm.gpu_class_id, count=count, terms="kept"
        )

    assert said in quote


def test_a_quote_tells_nothing_of_another_tenant(owner, rows):
    theirs = one_of_everything("globex")[Namespace]
    asked = {"namespace": theirs.pk, "gpu_class": rows[VM].gpu_class_id, "count": 1, "terms": "kept"}

    assert "Fill in the GPUs" in text_of(owner, url(VM, "add"), quote="", **asked)


def test_a_private_key_does_not_come_back_with_a_refused_form(owner):
    private = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    with changing_nothing():
        for name in ("laptop", "Bad Name"):
            refused = submit(owner, url(SSHKey, "add"), name=name, public_key=private.decode())
            assert refused.context["form"].errors and private.decode().splitlines()[2] not in refused.text


def test_staff_cannot_put_one_tenants_key_in_anothers_vm(operator, rows):
    theirs = one_of_everything("globex")[SSHKey]
    with changing_nothing():
        refused = submit(
            operator, url(VM, "add"), name="more", namespace=rows[Namespace].pk, ssh_keys=theirs.pk
        )

    assert "globex-key is globex" in words_of(refused)


def test_deleting_says_what_goes_and_what_a_key_still_opens(owner, rows):
    VM.objects.update(public_keys={"old-name": rows[SSHKey].public_key})

    assert "Its 20 GiB disk goes" in text_of(owner, url_of(rows[VM], "delete"))
    assert "It still opens acme-desk." in text_of(owner, url_of(rows[SSHKey], "delete"))


def test_a_members_home_has_what_runs_waits_and_costs_and_what_is_on_offer(owner, rows):
    factories.WorkloadFactory(tenant=rows[Tenant], cluster=rows[Cluster], phase="Waiting", message="No room.")
    VM.objects.update(
        phase="Error", reason="ImportFailed", message="CDI says: no.", disk_lost_at=timezone.now()
    )

    GPUClass.objects.update(gpu_fraction="0.25")

    home = words_of(owner.get("/admin/"))

    for said in (
        "1/4 of a card",
        "ssh ubuntu@192.0.2.7",
        "No room.",
        "ImportFailed",
        "Disk lost",
        "Cost in",
        "Quotas",
        "1.50 USD",
        "Create a VM",
    ):
        assert said in home
    assert "Create a VM" not in text_of(signed_in("tenant-viewer", rows[Tenant]), "/admin/")


def test_one_form_makes_a_tenant_with_a_managed_namespace_a_quota_and_an_invited_owner(operator, rows):
    with changing_nothing():
        refused = submit(operator, url(Tenant, "add"), name="kube-system", email="first@initech.example")
    assert "is exempt" in refused.text

    done = submit(operator, url(Tenant, "add"), name="initech", email="first@initech.example", limit=8)

    tenant = Tenant.objects.get(name="initech")
    assert (tenant.namespaces.get().managed, tenant.quotas.get().limit) == (True, 8)
    assert Member.objects.get(tenant=tenant).role == "owner" and "/admin/invitation/?key=" in done.text


def test_a_namespace_that_is_there_already_is_handed_over_only_when_that_is_agreed(world):
    world.see(manifests.namespace("monitoring"))
    operator = signed_in("operator")

    asked = submit(operator, url(Tenant, "add"), name="monitoring")

    assert "gets all that is in it" in asked.text and not Tenant.objects.filter(name="monitoring").exists()
    assert "<h1>monitoring" in agree(operator, asked).text
    world.see(manifests.namespace("former"))
    again = {"tenant": world.tenant.pk, "cluster": world.cluster.pk, "name": "former", "managed": "on"}
    assert "gets all that is in it" in submit(operator, url(Namespace, "add"), **again).text
    made = client_of().create("namespaces", tenant="acme", name="former", managed=True)
    assert "gets all that is in it" in made["warnings"][0]
