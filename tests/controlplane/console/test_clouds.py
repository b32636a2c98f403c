"""What the pages of pools and credentials offer, and what they say of their results."""

import pytest

from clusters.models import Cluster
from controlplane.console.widgets import url, url_of
from core.encryption import Sealed
from gpus.models import GPUClass
from tests import factories
from tests.api import changing_nothing, client_of, refusal
from tests.controlplane.console import QUOTE, text_of
from tests.controlplane.console.forms import agree, opened, submit, words_of
from workers.machines.bootstrap import device_plugin
from workers.models import CloudCredential, Machine, MachinePool, Orphan, WorkerPool


@pytest.fixture
def form(operator, rows):
    return opened(operator, url(MachinePool, "add", credential=rows[CloudCredential].pk, region="tor1"))


def typed(rows, **more):
    usual = {"name": "more", "cluster": rows[Cluster].pk, "replicas": 1, "image": "debian-12-x64"}
    return usual | {"instance_type": "gpu-h100x1-80gb"} | more


def test_the_form_lists_what_the_provider_sells_and_can_be_used(form, operator, rows):
    fields = form.response.context["form"].fields

    assert dict(fields["instance_type"].choices)["gpu-h100x1-80gb"].endswith(
        "1 nvidia H100, 20 CPUs, 3.39 USD an hour"
    )
    assert "s-1vcpu-1gb" not in form.response.text and "rockylinux" not in form.response.text
    assert "debian-12-x64" in submit(operator, url_of(rows[CloudCredential], "sizes"), region="tor1").text
    listed = client_of().list("cloud-credentials/acme-cloud/images", region="tor1")
    assert {image["reference"] for image in listed} == {key for key, _ in fields["image"].choices if key}


def test_nothing_is_bought_until_the_cost_is_agreed_to(form, operator, rows):
    growing = {"gpu_class": rows[GPUClass].pk, "max_replicas": 9, "max_hourly_spend": 10}

    asked = form.send(**typed(rows, **growing))

    said = asked.context["action"].to_confirm
    assert "3.39 USD an hour, or about 2,475 USD a month" in said and "grow to 2: 6.78 USD" in said
    assert "has the GPU H100, which would be sold as acme-class (L40S)" in said
    assert not MachinePool.objects.filter(name="more").exists()
    assert "Created with 1 of" in agree(operator, asked).text


def test_raising_a_cap_that_held_machines_back_shows_the_cost_first(form, operator, rows):
    asked = form.send(**typed(rows, replicas=3, max_hourly_spend=4))
    assert "max_hourly_spend allows 1 machine," in asked.context["action"].to_confirm
    MachinePool.objects.update(replicas=3, max_hourly_spend=4)

    asked = submit(operator, url_of(rows[MachinePool], "edit"), max_hourly_spend=500)

    assert "71.76 USD an hour" in asked.context["action"].to_confirm
    assert MachinePool.objects.get().max_hourly_spend == 4


@pytest.mark.parametrize(
    ("sold", "doubt"),
    [
        ({"model": "NVIDIA-H100 80GB"}, ""),
        ({"model": "H10"}, "would be sold as"),
        ({"node_selector": {"rack": "a"}}, "needs rack=a on its Nodes"),
        ({"resource_name": "nvidia.com/mig-1g.10gb"}, "must advertise nvidia.com/mig-1g.10gb"),
    ],
)
def test_the_cost_comes_with_what_may_keep_the_machines_from_serving_the_class(sold, doubt, form, rows):
    GPUClass.objects.update(
        **{"model": "h100", "resource_name": "nvidia.com/gpu", "node_selector": {}} | sold
    )

    said = form.send(**typed(rows, gpu_class=rows[GPUClass].pk)).context["action"].to_confirm

    _, plugins_needs, doubts = said.partition(f"without volumes and traffic. {device_plugin.NEEDS}")
    assert plugins_needs
    assert doubt in doubts and bool(doubts) == bool(doubt)


def test_amds_gpus_on_debian_come_with_a_word_on_the_kernel(form, rows):
    chosen = typed(rows, instance_type="gpu-mi300x1-192gb", image="debian-12-x64", gpu_class="")

    said = form.send(**chosen).context["action"].to_confirm

    assert "cloud kernel" in said and "NVIDIA" not in said


def test_scaling_up_shows_the_cost_first(operator, rows):
    asked = submit(operator, url_of(rows[MachinePool], "scale"), replicas=10)
    assert "239.20 USD an hour" in asked.text and MachinePool.objects.get().replicas == 1

    assert "It now wants 10 machines." in agree(operator, asked).text


def test_a_size_of_another_vendor_is_refused_in_the_console_and_the_api(form, rows):
    amd, hoster = {"instance_type": "gpu-mi300x1-192gb"}, client_of()
    pool = factories.MachinePoolFactory(credential=rows[CloudCredential], **amd)

    with changing_nothing(but=CloudCredential):
        errors = form.send(**typed(rows, gpu_class=rows[GPUClass].pk, **amd)).context["form"].errors
        assert "has amd GPUs, and acme-class sells nvidia ones" in errors["instance_type"][0]
        assert refusal(hoster.patch(f"machine-pools/{pool.pk}", gpu_class="acme-class"))[::2] == (
            400,
            "instance_type",
        )


def test_without_an_answer_from_the_provider_the_form_takes_text_and_says_that_the_cost_is_unknown(
    operator, rows
):
    silent = factories.CloudCredentialFactory()
    assert "did not answer" in text_of(operator, url(MachinePool, "add"), credential=silent.pk)

    asked = submit(operator, url(MachinePool, "add", credential=silent.pk, region="tor1"), **typed(rows))

    assert "what that costs is unknown" in asked.context["action"].to_confirm


def test_a_price_that_is_unknown_never_shows_as_nothing(operator, rows):
    MachinePool.objects.update(quote=QUOTE | {"size": QUOTE["size"] | {"price_per_hour": None}})
    Machine.objects.update(launched_at=rows[Machine].created_at)

    for row in (rows[MachinePool], rows[Machine]):
        page = words_of(operator.get(url_of(row)))
        assert "unknown" in page and "0.00 USD" not in page and "an unknown price" not in page


def test_a_pools_retry_takes_up_its_failed_machines(operator, rows):
    assert "Failed machines" in text_of(operator, url_of(rows[MachinePool]))
    assert "acme-machine" in text_of(operator, url_of(rows[MachinePool], "retry"))

    assert "Trying 1 failed machine again." in submit(operator, url_of(rows[MachinePool], "retry")).text

    assert Machine.objects.get().phase == "Initializing"


def test_a_failed_test_of_a_credential_is_an_error(operator, rows):
    CloudCredential.objects.update(secrets=Sealed.of('{"token": "revoked"}'))

    messages = submit(operator, url_of(rows[CloudCredential], "test")).context["messages"]

    assert [(message.level_tag, "401" in message.message) for message in messages] == [("error", True)]


def test_forgetting_a_worker_pool_says_how_to_remove_what_is_left(operator, rows):
    said = words_of(submit(operator, url_of(rows[WorkerPool], "delete"), force="on"))

    assert "kubectl -n acme-space delete deployment acme-workers" in said
    assert "It goes with its Deployment" not in said and not WorkerPool.objects.exists()


def test_a_worker_pool_that_goes_before_the_next_page_opens_leads_to_the_list(operator, rows):
    path = url_of(rows[WorkerPool], "delete")
    destination = operator.post(path, opened(operator, path).values).url
    WorkerPool.objects.all().delete()

    assert "is gone now" in operator.get(destination, follow=True).text


def test_adopting_past_a_spend_cap_asks_first(operator, rows):
    MachinePool.objects.update(max_hourly_spend=1)

    asked = submit(operator, url_of(rows[Orphan], "adopt"), pool=rows[MachinePool].pk)

    assert "past its max_hourly_spend of 1.00 USD" in asked.context["action"].to_confirm
    assert Orphan.objects.exists()


def test_a_pool_says_that_its_credential_is_failing(operator, rows):
    CloudCredential.objects.update(error="401 Unable to authenticate you.")

    assert "401 Unable to authenticate" in text_of(operator, url_of(rows[MachinePool]))


def test_deleting_a_worker_pool_that_has_grown_since_the_preview_asks_again(operator, rows):
    form = opened(operator, url_of(rows[WorkerPool], "delete"))
    WorkerPool.objects.update(replicas=77)

    with changing_nothing():
        assert "Deployment of 77 workers" in form.send().text


def test_allowed_regions_are_shown_and_are_edited_without_the_secrets(operator, rows):
    label = "Allowed regions"
    aws = factories.CloudCredentialFactory(provider="ec2", allowed_regions=["eu-west-1"])
    assert f"{label}eu-west-1" in words_of(operator.get(url_of(aws)))
    assert url_of(aws, "regions") in operator.get(url_of(aws)).text
    assert url_of(rows[CloudCredential], "regions") not in operator.get(url_of(rows[CloudCredential])).text

    saved = submit(operator, url_of(aws, "regions"), allowed_regions="[eu-west-1, eu-north-1]")
    assert f"{label}eu-west-1, eu-north-1" in words_of(saved)

    assert f"{label}All" in words_of(submit(operator, url_of(aws, "regions"), allowed_regions=""))
