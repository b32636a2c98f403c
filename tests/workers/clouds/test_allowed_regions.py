import itertools

import boto3
import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from core.errors import Invalid
from tests import factories
from tests.api import detail
from tests.workers.simulation import fresh
from tests.workers.stand_ins import EC2Cloud
from workers import validation
from workers.clouds import accounts, credentials
from workers.machines.pools import editing, quotes
from workers.models import MachinePool

pytestmark = pytest.mark.live


@pytest.fixture
def sim(make_sim, ec2_front, booting_nodes):
    return make_sim(EC2Cloud(ec2_front, booting_nodes))


def allow(sim, regions):
    credentials.update(fresh(sim.credential), {"allowed_regions": regions}, actor="test")


def test_a_region_policy_is_explained_and_then_kept_to(sim, ec2_front):
    ec2_front.regions, ec2_front.permitted_regions = ["us-east-1", "eu-west-1"], ["us-east-1"]
    sim.until(lambda: "allowed_regions" in fresh(sim.credential).error)

    allow(sim, ["us-east-1"])
    ec2_front.asked_in.clear()
    sim.wait(7 * 60)

    assert (fresh(sim.credential).error, fresh(sim.credential).regions) == ("", ["us-east-1"])
    assert ec2_front.asked_in == {"us-east-1"}


def test_a_region_with_a_pool_stays_allowed(sim):
    sim.pool(0)

    with pytest.raises(Invalid, match="pools or orphans in us-east-1"):
        allow(sim, ["eu-west-1"])


@pytest.mark.parametrize(
    ("secrets", "regions", "cause"),
    [
        ({"provider": "digitalocean", "token": "t"}, ["eu-west-1"], "one API for all its regions"),
        ({"provider": "ec2"}, ["Ireland"], "not a region's name"),
        ({"provider": "ec2"}, "eu-west-1", "Expected `array`"),
        ({"provider": "ec2"}, ["eu-west-1", "us-east-1", "eu-west-1"], "eu-west-1 is listed twice"),
        ({"provider": "ec2"}, ["us-gov-west-1", "eu-west-1"], "different partitions"),
    ],
)
def test_regions_that_cannot_be_meant_are_refused(hoster, secrets, regions, cause):
    body = {"name": "cloud", "allowed_regions": regions, **secrets}

    assert cause in detail(hoster.post("cloud-credentials", **body))


def test_regions_go_together_exactly_if_boto3_has_them_in_one_partition():
    def go_together(*regions):
        try:
            validation.validate_regions(list(regions))
        except ValidationError:
            return False
        return True

    session = boto3.Session()
    partitions = {
        region: partition
        for partition in session.get_available_partitions()
        for region in session.get_available_regions("ec2", partition)
    }

    assert {"aws", "aws-cn", "aws-us-gov"} <= set(partitions.values())
    for one, other in itertools.combinations(partitions, 2):
        assert go_together(one, other) == (partitions[one] == partitions[other]), (one, other)


REFUSED = "us-east-1 is not among the allowed_regions of irish: eu-west-1."


@pytest.fixture
def irish(db, monkeypatch):
    monkeypatch.setattr(accounts, "using", lambda *_, **__: pytest.fail("The provider was asked."))
    return factories.CloudCredentialFactory(name="irish", provider="ec2", allowed_regions=["eu-west-1"])


def test_a_region_that_isnt_allowed_is_refused_without_asking_the_provider(irish, hoster):
    pool = {
        "name": "far",
        "region": "us-east-1",
        "instance_type": "g6.xlarge",
        "image": "ami-1",
        "replicas": 1,
    }
    cluster = factories.ClusterFactory()

    assert REFUSED in detail(hoster.post("machine-pools", credential="irish", cluster=cluster.name, **pool))
    for listing in ("sizes", "images"):
        assert REFUSED in detail(hoster.get(f"cloud-credentials/irish/{listing}", region="us-east-1"))
    assert not MachinePool.objects.exists()


def test_a_pool_that_is_outside_already_says_why_and_blocks_no_change(irish):
    pool = factories.MachinePoolFactory(credential=irish, region="us-east-1")

    quotes.refresh(pool, timezone.now)
    editing.update(pool, {"replicas": 0}, actor="test")
    credentials.update(irish, {"allowed_regions": ["eu-west-1", "eu-north-1"]}, actor="test")

    assert (fresh(pool).quote_error, fresh(pool).replicas) == (REFUSED, 0)
    assert fresh(irish).allowed_regions == ["eu-west-1", "eu-north-1"]

    credentials.update(irish, {"allowed_regions": ["us-east-1"]}, actor="test")
    with pytest.raises(Invalid, match="pools or orphans in us-east-1"):
        credentials.update(irish, {"allowed_regions": ["eu-west-1"]}, actor="test")
