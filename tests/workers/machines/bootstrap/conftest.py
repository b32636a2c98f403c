import pytest

from tests.workers.machines.bootstrap.host import Host


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)
