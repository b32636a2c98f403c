import pytest

from tests.factories import UsageFactory
from tests.gpus.billing.months import FEBRUARY, JANUARY, settle_past


@pytest.fixture
def used(world):
    """Writes a record of January's, which is over and settled."""
    settle_past(world, FEBRUARY)
    return lambda **fields: UsageFactory(
        **{"tenant": world.tenant, "started_at": JANUARY, "kind": "held"} | fields
    )
