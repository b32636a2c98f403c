"""Credentials, machine pools and machines through the API."""

import pytest
from cryptography.hazmat.primitives import serialization

from controlplane.sandbox.digitalocean import catalog
from controlplane.sandbox.digitalocean.faults import Fault
from tests.api import answer, changing_nothing, client_of, detail, refusal, stored
from workers.models import CloudCredential, MachinePool

pytestmark = pytest.mark.live

POOL = {
    "name": "burst",
    "cluster": "east",
    "credential": "ocean",
    "region": "tor1",
    "instance_type": "gpu-h100x1-80gb",
    "image": "gpu-h100x1-base",
    "replicas": 1,
}


@pytest.fixture
def ocean(hoster, east, stand_in):
    fields = {"provider": "digitalocean", "endpoint": stand_in.endpoint, "token": f" {stand_in.token}\n"}
    return hoster.create("cloud-credentials", name="ocean", **fields)


def test_a_secret_is_stored_encrypted_and_never_shown(hoster, ocean, stand_in):
    shown = [
        ocean,
        hoster.list("cloud-credentials"),
        hoster.change("cloud-credentials/ocean", token=stand_in.token),
    ]

    assert stand_in.token not in str([shown, stored()])


def test_a_credential_can_be_tested_and_shows_what_the_provider_sells(hoster, ocean):
    tested = answer(hoster.post("cloud-credentials/ocean/test"))
    sizes = hoster.list("cloud-credentials/ocean/sizes", region="tor1")

    assert (tested["error"], tested["regions"]) == ("", ["fra1", "nyc2", "tor1"])
    assert {"name": "gpu-h100x8-640gb", "gpus": 8, "price_per_hour": "23.92"}.items() <= sizes[1].items()

    hoster.change("cloud-credentials/ocean", token="wrong")
    assert "401" in answer(hoster.post("cloud-credentials/ocean/test"))["error"]
    assert refusal(hoster.get("cloud-credentials/ocean/sizes", region="tor1"))[:2] == (409, "provider_error")


def test_an_ec2_credential_takes_keys(hoster, ec2_front):
    keys = {"access_key_id": "testing", "secret_access_key": "testing"}
    hoster.create("cloud-credentials", name="aws", provider="ec2", keys=keys, endpoint=ec2_front.endpoint)

    assert answer(hoster.post("cloud-credentials/aws/test"))["account"] == "123456789012"


@pytest.mark.parametrize(
    ("fields", "attr"),
    [
        ({}, "token"),
        ({"token": "a\nb"}, "token"),
        ({"provider": "ec2", "token": "a"}, "keys"),
        ({"provider": "other", "token": "a"}, "provider"),
        ({"token": "a", "endpoint": "http://cloud.example"}, "endpoint"),
    ],
)
def test_a_bad_credential_is_refused_by_field(hoster, fields, attr):
    assert refusal(hoster.post("cloud-credentials", **{"name": "a", "provider": "digitalocean"} | fields))[
        ::2
    ] == (400, attr)


def test_the_endpoint_changes_only_with_the_secret(hoster, ocean):
    assert refusal(hoster.patch("cloud-credentials/ocean", endpoint="http://127.0.0.1:1"))[::2] == (
        400,
        "endpoint",
    )


@pytest.mark.parametrize(
    ("fields", "attr", "words"),
    [
        ({"region": "mars1"}, "region", "It has fra1, nyc2, tor1"),
        ({"instance_type": "s-1vcpu-1gb"}, "instance_type", "gpu-h100x1-80gb"),
        ({"image": "rockylinux-9-x64"}, "image", "is Rocky Linux. Use Ubuntu or Debian"),
        ({"image": "nothing"}, "image", "no image nothing"),
        ({"replicas": -1}, "replicas", "greater than or equal to 0"),
        ({"max_replicas": 0}, "replicas", "between"),
        ({"min_replicas": 3, "max_replicas": 2}, "min_replicas", "above"),
        ({"spot": True}, "spot", "no spot"),
        ({"options": {"subnet_id": "a"}}, "options", "takes vpc_uuid"),
        ({"volumes": [{"size_gib": 1, "mount_path": "/a", "filesystem": "zfs"}]}, "volumes", "zfs"),
        ({"volumes": [{"size_gib": 1, "mount_path": "/a b"}]}, "volumes", "absolute path"),
        ({"volumes": [{"size_gib": 1, "mount_path": "/a"}] * 2}, "volumes", "Two volumes"),
        ({"labels": {"a": "$(date)"}}, "labels", "not a label value"),
        ({"labels": {"node-role.kubernetes.io/gpu": ""}}, "labels", "A kubelet may not"),
        ({"labels": {f"label-{n}": "v" * 63 for n in range(800)}}, "labels", "takes 65536"),
        (
            {"gpu_class": "l40s", "taints": [{"key": "a", "effect": "NoSchedule"}]},
            "taints",
            "doesn't tolerate",
        ),
    ],
)
def test_a_pool_that_could_not_work_is_refused_by_field(hoster, ocean, l40s, fields, attr, words):
    response = hoster.post("machine-pools", **POOL | fields)

    assert (refusal(response)[::2], words in detail(response)) == ((400, attr), True), detail(response)
    assert not MachinePool.objects.exists()


@pytest.fixture
def v100_on_debian(monkeypatch):
    """Gives a function that names the image, and returns a pool's fields."""
    gpu_info = {"count": 1, "model": "nvidia_v100"}
    monkeypatch.setitem(catalog.SIZES[POOL["instance_type"]], "gpu_info", gpu_info)
    [image] = (image for image in catalog.IMAGES if image["distribution"] == "Debian")

    def named(name):
        monkeypatch.setitem(image, "name", name)
        return POOL | {"image": image["slug"]}

    return named


@pytest.mark.parametrize("name", ["13 x64", "debian-13-amd64-20251117-2299"])
def test_a_v100_is_refused_on_a_debian_that_has_no_driver_for_it(hoster, ocean, v100_on_debian, name):
    fields = v100_on_debian(name)
    path = "machine-pools/" + hoster.create("machine-pools", **POOL | {"name": "on-ubuntu"})["id"]

    for response in (hoster.post("machine-pools", **fields), hoster.patch(path, image=fields["image"])):
        assert "no driver on Debian 13" in detail(response)
    hoster.create("machine-pools", **fields, install_driver=False)


@pytest.mark.parametrize(("name", "is_warned"), [("12 x64", False), ("our-debian-13", True)])
def test_a_v100_on_a_debian_of_unknown_version_gets_a_warning(hoster, ocean, v100_on_debian, name, is_warned):
    created = hoster.create("machine-pools", **v100_on_debian(name))

    assert ("no driver for the V100" in str(created.get("warnings"))) == is_warned


def test_a_path_in_join_url_is_accepted_with_a_warning(hoster, ocean):
    created = hoster.create("machine-pools", **POOL, join_url="https://127.0.0.1:6443/k8s/east")
    path = f"machine-pools/{created['id']}"

    assert created["warnings"] == ["The path in join_url is ignored. Machines connect to 127.0.0.1:6443."]
    assert hoster.change(path, batch_size=2)["warnings"] == created["warnings"]
    assert not hoster.change(path, join_url="https://127.0.0.1:6443/").get("warnings")


def test_a_pool_is_accepted_while_the_provider_is_down(hoster, ocean, stand_in):
    stand_in.account.faults.requests = [Fault("error", times=100)]

    assert hoster.create("machine-pools", **POOL)["status"]["price_per_hour"] is None


def test_new_bounds_take_the_replicas_along_and_the_region_never_changes(hoster, ocean):
    path = "machine-pools/" + hoster.create("machine-pools", **POOL)["id"]

    assert hoster.change(path, min_replicas=3)["replicas"] == 3
    assert hoster.change(path, min_replicas=0, max_replicas=2)["replicas"] == 2
    with changing_nothing():
        assert refusal(hoster.patch(path, region="nyc2")) == (400, "immutable", "region")
    assert refusal(hoster.patch(path, image="rockylinux-9-x64"))[::2] == (400, "image")
    assert hoster.delete(path).status_code == 204


def test_a_download_of_a_machines_key_is_an_event(sim, hoster):
    pool = sim.ready()
    [machine] = hoster.list("machines", pool=pool.name, phase="Ready")
    assert hoster.list("machines", pool=pool.pk) == [machine]
    assert client_of(read_only=True).post(f"machines/{machine['id']}/ssh-key").status_code == 403

    login = answer(hoster.post(f"machines/{machine['id']}/ssh-key"))

    public_key = serialization.load_ssh_private_key(login["private_key"].encode(), None).public_key()
    [at_provider] = sim.cloud.account.state.keys.values()
    assert public_key == serialization.load_ssh_public_key(at_provider.public_key.encode())
    assert (login["user"], login["address"]) == ("root", machine["ip_address"])
    assert [event["actor"] for event in hoster.list("events", reason="KeyDownloaded")] == ["hoster token ci"]


def test_a_credential_with_machines_is_not_removed_or_pointed_at_another_account(sim, hoster, monkeypatch):
    pool, token = sim.ready(), sim.cloud.stand_in.token
    # The API meters requests by the real clock, which is behind the simulated one.
    CloudCredential.objects.update(budget_whole_at=None)
    status = hoster.read(f"machine-pools/{pool.pk}")["status"]
    assert (status["ready_replicas"], status["hourly_spend"]) == (1, "3.39")

    assert refusal(hoster.delete("cloud-credentials/cloud"))[:2] == (409, "in_use")
    assert refusal(hoster.delete(f"clusters/{sim.cluster}"))[:2] == (409, "in_use")
    assert refusal(hoster.patch("cloud-credentials/cloud", token="wrong"))[:2] == (409, "provider_error")
    hoster.change("cloud-credentials/cloud", token=token)
    monkeypatch.setitem(catalog.ACCOUNT, "uuid", "another")
    assert refusal(hoster.patch("cloud-credentials/cloud", token=token))[:2] == (409, "in_use")

    assert hoster.delete(f"machine-pools/{pool.pk}").status_code == 202
    sim.remove(pool)
    assert hoster.delete("cloud-credentials/cloud").status_code == 204
