import pytest

from core.errors import Invalid
from tests.api import detail
from tests.workers.simulation import fresh
from tests.workers.stand_ins import EC2Cloud
from workers.clouds import credentials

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
    ],
)
def test_regions_that_cannot_be_meant_are_refused(hoster, secrets, regions, cause):
    body = {"name": "cloud", "allowed_regions": regions, **secrets}

    assert cause in detail(hoster.post("cloud-credentials", **body))
