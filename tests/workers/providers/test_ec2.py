import sys
from decimal import Decimal

import pytest

from controlplane.sandbox.digitalocean.faults import Fault
from workers.machines.bootstrap.ssh_keys import new_key_pair
from workers.providers import errors
from workers.providers.ec2 import EC2, client
from workers.providers.interface import Access, Launch

pytestmark = pytest.mark.live

REGION, UBUNTU, SUSE = "us-east-1", "ami-785db401", "ami-35e92e4c"


def connect(front, tag="gpuplane-test", allowed_regions=()):
    keys = {"access_key_id": "testing", "secret_access_key": "testing"}
    return EC2(Access(keys, tag, front.endpoint, allowed_regions=allowed_regions))


@pytest.fixture
def provider(ec2_front):
    return connect(ec2_front)


def request(provider, machine="m-1", **fields):
    key = provider.create_key(REGION, machine, new_key_pair()[1])
    return Launch(
        machine, REGION, "g5.xlarge", provider.image(REGION, UBUNTU), "#cloud-config", key, **fields
    )


def test_the_account_regions_sizes_and_prices_come_from_aws(provider):
    sizes = {size.name: size for size in provider.sizes(REGION)}

    assert provider.account() == "123456789012"
    assert REGION in provider.regions()
    assert "m5.large" not in sizes
    small = sizes["g5.xlarge"]
    assert (small.gpus, small.gpu_vendor, small.gpu_model, small.cpus) == (1, "nvidia", "A10G", 4)
    assert (small.price_per_hour, small.spot_price_per_hour) == (Decimal("1.006"), Decimal("0.00001"))
    assert sizes["g5g.xlarge"].architecture == "arm64"


def test_without_the_pricing_permission_sizes_have_no_price(provider, ec2_front):
    ec2_front.prices_allowed = False

    assert {size.price_per_hour for size in provider.sizes(REGION)} == {None}


def test_an_images_distribution_is_read_from_its_name(provider):
    assert provider.image(REGION, UBUNTU).distribution == "Ubuntu"
    assert provider.image(REGION, SUSE).distribution == "SUSE"
    with pytest.raises(errors.NotFound):
        provider.image(REGION, "ami-00000000")


def test_an_instance_is_tagged_at_launch_and_takes_every_volume_with_it(provider, ec2_front):
    instance = provider.launch(request(provider, volume_sizes_gib=(100, 500)))

    assert (instance.machine, instance.tagged) == ("m-1", True)
    assert instance.provider_id == f"aws:///us-east-1a/{instance.id}"
    assert len(provider.instance(REGION, instance.id).volume_ids) == 2
    assert len(provider.volumes(REGION, "m-1")) == 3

    provider.delete(REGION, "instance", instance.id)
    assert [found.state for found in provider.instances(REGION)] == ["gone"]
    assert not provider.exists(REGION, "instance", instance.id)
    assert provider.volumes(REGION) == []


def test_spot_is_asked_for_once_only(provider, ec2_front):
    provider.launch(request(provider, spot=True))

    assert ec2_front.instances()[0].lifecycle == "spot"
    assert ec2_front.requests[-1][1]["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"


def test_repeating_a_launch_whose_reply_was_lost_gives_the_same_instance(provider, ec2_front):
    launch = request(provider)
    ec2_front.faults.requests = [Fault("lost_reply", "RunInstances")]
    with pytest.raises(errors.Unavailable):
        provider.launch(launch)
    [first] = ec2_front.instances()

    assert provider.launch(launch).id == first.id
    assert len(ec2_front.instances()) == 1


def test_refusals_have_their_types_and_are_not_retried(provider, ec2_front):
    launch = request(provider)
    with pytest.raises(errors.Busy):
        provider.create_key(REGION, "m-1", new_key_pair()[1])
    with pytest.raises(errors.Rejected):
        provider.create_key(REGION, "m-2", "ssh-ed25519 AAAA")
    for effect, error in (("throttle", errors.Throttled), ("error", errors.Unavailable)):
        ec2_front.faults.requests = [Fault(effect)]
        with pytest.raises(error):
            provider.launch(launch)
    ec2_front.faults.sold_out = True
    with pytest.raises(errors.NoCapacity):
        provider.launch(launch)


def test_a_new_instance_can_be_unknown_for_a_while(provider, ec2_front, clock):
    ec2_front.faults.listing_lag_seconds = 120
    instance = provider.launch(request(provider))

    assert (provider.instances(REGION), provider.instance(REGION, instance.id)) == ([], None)
    clock.advance(120)
    assert provider.instances(REGION) == [provider.instance(REGION, instance.id)]


def test_another_installations_resources_are_not_ours(provider, ec2_front):
    other = connect(ec2_front, "gpuplane-other")
    other.launch(request(other))

    assert (provider.instances(REGION), provider.volumes(REGION), provider.keys(REGION)) == ([], [], [])
    assert [key.machine for key in other.keys(REGION)] == ["m-1"]


def test_without_boto3_the_message_names_the_extra(ec2_front, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.setattr(client, "_session", client._session.__wrapped__)

    with pytest.raises(errors.NotInstalled, match="`ec2` extra"):
        connect(ec2_front)


def test_the_accounts_own_images_are_listed(provider):
    instance = provider.launch(request(provider))
    made = provider.client.request("ec2", REGION, "create_image", InstanceId=instance.id, Name="ubuntu-ours")

    listed = {image.reference: image.distribution for image in provider.listed_images(REGION)}

    assert listed[made["ImageId"]] == "Ubuntu" and SUSE not in listed


def test_a_first_spot_launch_without_the_role_says_how_to_create_it(provider, ec2_front):
    ec2_front.has_spot_role = False

    with pytest.raises(errors.Rejected, match="aws iam create-service-linked-role"):
        provider.launch(request(provider, spot=True))


@pytest.mark.parametrize(
    ("region", "has_price", "has_spot_price"),
    [("eu-central-1", True, True), ("us-gov-west-1", False, True), ("cn-north-1", False, False)],
)
def test_an_account_that_is_kept_to_a_region_is_asked_only_there_and_gives_only_dollar_prices(
    provider, ec2_front, region, has_price, has_spot_price
):
    # The front answers from the catalog that it is first asked for.
    provider.sizes(REGION)
    ec2_front.regions, ec2_front.asked_in = [REGION, region], set()
    kept = connect(ec2_front, allowed_regions=(region,))

    small = next(size for size in kept.sizes(region) if size.name == "g5.xlarge")

    assert (kept.account(), kept.regions(), ec2_front.asked_in) == ("123456789012", [region], {region})
    assert (bool(small.price_per_hour), bool(small.spot_price_per_hour)) == (has_price, has_spot_price)
