import pytest

from controlplane.sandbox.digitalocean.nodes import Nodes
from controlplane.sandbox.digitalocean.server import StandIn
from gpus.admission import installing
from tests.workers.clock import SimulatedClock
from tests.workers.simulation import Simulation
from tests.workers.stand_ins import DigitalOceanCloud, EC2Cloud


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def stand_in(clock):
    with StandIn("stand-in-token", clock=clock.seconds) as cloud:
        yield cloud


@pytest.fixture(scope="session")
def moto_server():
    # Imported here because moto takes seconds to load.
    from tests.workers.ec2_front import EC2Front

    front = EC2Front()
    yield front
    front.close()


@pytest.fixture
def ec2_front(moto_server, clock):
    moto_server.reset(clock.seconds)
    return moto_server


@pytest.fixture(scope="session")
def booting_nodes(control_plane):
    nodes = Nodes(control_plane.kubeconfig)
    yield nodes
    nodes.close()


@pytest.fixture
def cloud(stand_in, booting_nodes):
    return DigitalOceanCloud(stand_in, booting_nodes)


@pytest.fixture(params=["digitalocean", "ec2"])
def any_cloud(request, booting_nodes):
    if request.param == "ec2":
        return EC2Cloud(request.getfixturevalue("ec2_front"), booting_nodes)
    return request.getfixturevalue("cloud")


@pytest.fixture
def make_sim(db, kube, control_plane, clock, monkeypatch):
    # No webhook is served in this process, and the cluster is shared with other tests.
    monkeypatch.setattr(installing, "install", lambda api, objects: None)
    return lambda cloud: Simulation(cloud, control_plane, clock)


@pytest.fixture
def sim(make_sim, cloud):
    """gpuplane's jobs in simulated time, between the real API server and the DigitalOcean stand-in."""
    return make_sim(cloud)


@pytest.fixture
def any_sim(make_sim, any_cloud):
    return make_sim(any_cloud)
