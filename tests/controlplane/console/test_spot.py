"""What the console and the metrics show of spot work and lending."""

import re

import pytest

from controlplane import rollups
from controlplane.console.widgets import url_of
from gpus.models import GPUDevice
from tests.controlplane.console import crawl, signed_in, text_of
from tests.controlplane.metrics.test_endpoint import ours


@pytest.fixture
def hold(world, market):
    """4 of the node's 8 GPUs. A spot pod has had the other 4 and one of these for ten hours."""
    hold = world.hold(market.gpu, 4, "lent-hold", lend=True)
    market.spot("guest-job", 5)
    world.wait(36000 + 60)
    rollups.refresh()
    return hold


def test_the_map_and_the_bars_draw_each_gpu_once(hold, operator):
    drawn = text_of(operator, "/admin/map/").partition('class="cells"')[2]
    overview = text_of(operator, "/admin/")

    assert re.findall(r'<i class="(\w+)">', drawn) == [*["held_idle"] * 3, "lent", *["spot"] * 4]
    assert "held idle, 1 lent to globex" in drawn
    assert 'aria-label="3 held idle, 1 lent, 4 spot"' in overview


def test_the_overview_shows_what_spot_earned_and_a_lender_sees_its_share(world, hold, operator):
    assert "50.00 USD, less 4.00 to lenders" in text_of(operator, "/admin/")
    own = text_of(signed_in("member", world.tenant), "/admin/")
    assert "Earned by lending<strong>4.01 USD" in own


@pytest.mark.parametrize("role", ["lender", "borrower"])
def test_no_page_tells_either_of_the_other(world, market, hold, role):
    market.own("own-job", hold)
    guest = GPUDevice.objects.get(spot=True)
    tenant, secrets = {
        "lender": (world.tenant, ("globex", "guest-job", str(guest.pk))),
        "borrower": (market.globex, ("acme", "lent-hold", "own-job", str(hold.pk))),
    }[role]

    pages = crawl(signed_in("member", tenant))

    assert url_of(hold if role == "lender" else guest) in pages
    assert [(path, word) for path, page in pages.items() for word in secrets if word in page] == []


def test_metrics_count_spot_reclaims_and_waits_and_the_overview_names_a_victim_that_stays(
    world, market, hold, client, operator
):
    def shown(*names):
        found = ours(client)
        return [found[name, "east", "l40s"] for name in names]

    assert shown("class_spot_gpus", "class_lent_gpus", "class_spot_free_gpus", "class_free_gpus") == [
        5,
        1,
        3,
        4,
    ]
    market.own("own-job", hold)
    world.wait(61)
    world.settle()

    assert shown("spot_reclaims_total", "class_overdue_gpus") == [1, 5]
    assert ours(client)["reclaim_wait_seconds_sum", "east"] == 61
    assert "Reclaim overdue" in text_of(operator, "/admin/")
