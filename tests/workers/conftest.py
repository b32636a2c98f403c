import pytest

from controlplane.sandbox.digitalocean.server import StandIn
from tests.workers.clock import SimulatedClock


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def stand_in(clock):
    with StandIn("stand-in-token", clock=clock.seconds) as cloud:
        yield cloud


@pytest.fixture(scope="session")
def moto_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # Imported here because moto takes seconds to load.
        from tests.workers.ec2_front import EC2Front

        front = EC2Front()
        yield front
        front.close()


@pytest.fixture
def ec2_front(moto_server, clock):
    moto_server.reset(clock.seconds)
    return moto_server
