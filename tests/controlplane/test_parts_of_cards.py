"""`gpu_fraction` as it is typed, and the totals that count cards by it."""

import json
import re
from decimal import Decimal
from pathlib import Path

import pytest

from controlplane import rollups
from controlplane.console.widgets import url, url_of
from gpus.models import ClassStatus, GPUClass, Node, Quota
from tenants.models import Event, Tenant
from tests import factories
from tests.api import changing_nothing, refusal
from tests.controlplane.console import signed_in, tally, text_of
from tests.controlplane.console.forms import opened, submit, words_of
from tests.controlplane.metrics.test_endpoint import ours

SEVENTH = Decimal("0.142857")
MIG = {"name": "mig", "vendor": "nvidia", "model": "A100", "mode": "container", "resource_name": "a.io/mig"}
NO_NUMBER, OUT_OF_RANGE = "Give a decimal or a fraction", "must be from 1/1000 to 1"


@pytest.fixture
def operator(db):
    return signed_in("operator")


@pytest.fixture
def mig(east, l40s):
    """One node with 8 whole cards, and 8 more in 7 slices each. acme has 2 cards and 10 slices."""
    mig = factories.GPUClassFactory(name="mig", gpu_fraction=SEVENTH)
    tallies = {l40s: tally(in_use=2, free=6), mig: tally(held_idle=10, unavailable=7, free=39)}
    tenant = factories.TenantFactory(name="acme")
    for (gpu_class, counts), count in zip(tallies.items(), (2, 10), strict=True):
        factories.ClassStatusFactory(cluster=east, gpu_class=gpu_class, **counts)
        factories.DeviceFactory(tenant=tenant, cluster=east, gpu_class=gpu_class, count=count)
    factories.NodeFactory(
        cluster=east, gpus={c.name: each for c, each in tallies.items()}, earmarked={"mig": 3}
    )
    factories.QuotaFactory(tenant=tenant, limit=3)
    return mig


def bars_of(client, path):
    return re.findall(r'class="capacity" role="img" aria-label="([^"]*)"', text_of(client, path))


@pytest.mark.parametrize(
    ("given", "read"),
    [
        *((each, "0.142857") for each in ("1/7", " 1 / 7 ", "0.142857", 1 / 7, "0.14285714285714285")),
        *((0.5, "0.50"), (".25", "0.25"), ("1/1000", "0.001"), (1, "1.00"), ("", "1.00")),
    ],
)
def test_the_api_takes_a_decimal_or_a_fraction(hoster, given, read):
    assert hoster.create("gpu-classes", **MIG, gpu_fraction=given)["gpu_fraction"] == read


def test_it_defaults_to_1_and_can_change_while_the_class_is_in_use(hoster):
    assert hoster.create("gpu-classes", **MIG)["gpu_fraction"] == "1.00"
    factories.DeviceFactory(gpu_class=GPUClass.objects.get())

    hoster.change("gpu-classes/mig", gpu_fraction="3/7")

    assert hoster.change("gpu-classes/mig", max_count=2)["gpu_fraction"] == "0.428571"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        *((each, NO_NUMBER) for each in ("half", "1/0", "1/2/3", "-1", "NaN", "1e999999999", "1" * 5000)),
        *((each, OUT_OF_RANGE) for each in (0, "0/7", "8/7", 1.5, "1/1001")),
        *((None, "null"), (True, "Not a valid"), ([1], "Not a valid")),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_api_says_what_is_wrong_with_a_value(hoster, given, said):
    with changing_nothing():
        response = hoster.post("gpu-classes", **MIG, gpu_fraction=given)

    assert refusal(response)[::2] == (400, "gpu_fraction") and said in response.text


def test_the_console_takes_a_fraction_shows_it_and_reads_empty_as_1(operator):
    assert "1/7 of a card" in words_of(submit(operator, url(GPUClass, "add"), **MIG, gpu_fraction="1/7"))
    edit = url_of(GPUClass.objects.get(), "edit")
    assert opened(operator, edit).values["gpu_fraction"] == ["1/7"]

    submit(operator, edit, max_count="2")
    assert Event.objects.get(reason="Updated").message == "Changed max count to 2."
    assert OUT_OF_RANGE in words_of(submit(operator, edit, gpu_fraction="7"))
    assert NO_NUMBER in words_of(submit(operator, edit, gpu_fraction="1/0"))
    assert GPUClass.objects.get().gpu_fraction == SEVENTH

    assert "A whole card" in words_of(submit(operator, edit, gpu_fraction=""))


def test_the_overviews_figures_count_cards_and_its_classes_units(operator, mig):
    ClassStatus.objects.filter(gpu_class=mig).update(spot=7, lent=2, spot_startable=14, unhealthy=7)
    rollups.refresh()

    page = operator.get("/admin/").context

    assert [figure[:3] for figure in page["figures"][:4]] == [
        ("GPUs", "16", "1 unavailable (0.43 earmarked), and 1 more unhealthy"),
        ("Sold", "21%", "2 in use, 1.43 held idle"),
        ("Free", "11.57", "at most 6 on one node"),
        ("Spot", "1", "0.29 lent, room for 2 more"),
    ]
    assert [(row["free"], row["allocatable"]) for row in page["classes"]] == [(6, 8), (39, 56)]
    assert "Has 3.43 GPUs against a quota of 3." in [item.message for item in page["attention"]]


def test_the_bars_of_clusters_and_nodes_count_cards_and_those_of_classes_units(operator, mig, east):
    in_cards = ["2 in use, 1.43 held idle, 11.57 free, 1 unavailable"]

    assert bars_of(operator, url(type(east))) == bars_of(operator, url(Node)) == in_cards
    assert bars_of(operator, url(GPUClass)) == ["2 in use, 6 free", "10 held idle, 39 free, 7 unavailable"]
    assert "takes 11.57 free GPUs off sale" in text_of(operator, url_of(Node.objects.get(), "cordon"))


def test_less_than_a_card_still_fills_its_bar(operator, mig):
    Node.objects.update(gpus={"mig": tally(in_use=1, free=2)})

    assert re.findall(r'flex-grow:([^"]*)"><b>([^<]*)', text_of(operator, url(Node))) == [
        ("1", "0.14"),
        ("2", "0.29"),
    ]


def test_a_tenant_and_its_quota_for_all_classes_show_cards(operator, mig):
    Quota.objects.update(limit=4)
    member = signed_in("tenant-owner", Tenant.objects.get())

    assert "acme Active 3.43" in " ".join(re.sub("<[^>]*>", " ", text_of(operator, url(Tenant))).split())
    for page in (text_of(operator, url(Quota)), text_of(member, "/admin/")):
        assert "3.43 of 4" in page and ">0.57<" in page
    assert "has 3.43 GPUs now" in text_of(operator, url_of(Quota.objects.get(), "edit"))


def test_metrics_of_a_class_count_units_and_those_of_a_quota_for_all_count_cards(client, mig):
    factories.QuotaFactory(tenant=Tenant.objects.get(), gpu_class=mig)
    expected = {
        ("class_gpu_fraction", "mig"): 1 / 7,
        ("class_gpu_fraction", "l40s"): 1,
        ("class_allocatable_gpus", "east", "mig"): 56,
        ("tenant_gpus", "mig", "acme"): 10,
        ("quota_used_gpus", "mig", "acme"): 10,
        ("quota_used_gpus", "*", "acme"): 24 / 7,
    }
    found = ours(client)

    assert {key: found.get(key) for key in expected} == expected


def test_every_dashboard_total_over_classes_counts_cards():
    dashboards = (Path(__file__).parents[2] / "deploy" / "grafana").glob("*.json")
    panels = [panel for path in dashboards for panel in json.loads(path.read_text())["panels"]]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    sums = r"(?<!count\()sum(?: by \(tenant\) )?\(max by [^)]*\) \(gpuplane_\w+_gpus\{[^}]*\}\)(?! > bool)"

    weighted = [found[1] for query in queries for found in re.finditer(f"{sums}(.*?fraction)?", query)]

    assert set(weighted) == {
        " * on (gpu_class) group_left () max by (gpu_class) (gpuplane_class_gpu_fraction"
    }
