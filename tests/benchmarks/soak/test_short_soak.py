import pytest

from benchmarks.soak.running import Soak, sabotaged
from benchmarks.soak.stage import staged

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def stage(sandbox_folder):
    with staged(sandbox_folder("soak")) as running:
        yield running


def test_every_promise_is_kept_through_one_fault_of_each_kind_and_everything_converges(stage):
    soak = Soak(stage, seed=1)

    result = soak.run(soak.faults.schedule(1, len(soak.faults.kinds)), pace=1, most_seconds=600)

    assert result.violations == []
    assert result.deadlocks == 0
    assert set(result.faults) == {kind.name for kind in soak.faults.kinds}
    assert result.seen["holds placed"] and result.seen["droplets"] and result.records


def test_the_checker_catches_a_product_that_overbills(stage):
    _, catches = sabotaged(stage, ["overbill"], seed=1, pace=1)

    assert "is billed" in catches["overbill"].what
