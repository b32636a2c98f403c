import pytest


@pytest.fixture
def world(claiming):
    return claiming


@pytest.fixture
def gpu(world):
    return world.dra_class(spot_price_per_gpu_hour=1)
