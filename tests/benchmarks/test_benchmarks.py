"""That the benchmarks still run and count right, at a toy size. No test here judges a time."""

import pytest

from benchmarks import __main__ as command
from benchmarks import arrivals, close, estates, figures, fill, fleets, groups, pages, scale, sites, starts
from benchmarks.fleets import Fleet, Shape
from benchmarks.sites import NAMESPACE, Site
from controlplane.sandbox import manifests
from controlplane.sandbox.waiting import wait_for

WHOLE, SINGLE = Shape(8, 1000, 1024), Shape(1, 1000, 1024)


def test_a_trace_gives_every_node_and_only_the_tasks_with_gpus(tmp_path):
    (tmp_path / fleets.NODE_FILE).write_text("sn,cpu_milli,memory_mib,gpu,model\nbig,64000,1024,8,V100\n")
    (tmp_path / fleets.TASK_FILE).write_text(
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli\nshare,1000,1024,1,460\nplain,1000,1024,0,0\n"
    )
    fleet = fleets.from_trace(tmp_path)

    assert fleet == Fleet({"big": Shape(8, 64000, 1024)}, [SINGLE])
    assert fleet.draw(seed=1) == [SINGLE] * 8
    assert fleet.draw(seed=1, share=0.5) == [SINGLE] * 4


def test_a_figure_beyond_its_target_is_shown_as_missed():
    fleet = Fleet({"a": WHOLE, "b": WHOLE}, [])
    good, bad = fill.Filled([WHOLE, WHOLE], seconds=10), fill.Filled([WHOLE, SINGLE], seconds=31)

    assert [figure.is_met for figure in fill.compare("Fill", fleet, good, bad, good)] == [True] * 3
    assert [str(f).split()[-1] for f in fill.compare("Fill", fleet, bad, good, good)] == ["MISSED"] * 3
    assert figures.percentile(range(1, 201), 0.99) == 198


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fil"], "no benchmark 'fil'"),
        (["--trace", "nowhere"], "can't read"),
        (["--nodes", "0"], "1 or more"),
        (["start", "--against", "no-such-thing"], "has no commit 'no-such-thing'"),
    ],
)
def test_a_bad_argument_is_named_before_anything_starts(arguments, words, capsys):
    with pytest.raises(SystemExit):
        command.main(arguments)
    assert words in capsys.readouterr().err


def test_the_schedulers_fill_ends_when_each_pod_is_bound_or_unschedulable(control_plane, kube):
    kube.apply(manifests.namespace(NAMESPACE))
    kube.create(fleets.SERVER.node("only"))

    assert fill.fill(Site(control_plane), [SINGLE, WHOLE, SINGLE], "scheduler").placed == [SINGLE, SINGLE]


def test_so_does_its_fill_with_jobs(control_plane, kube):
    kube.apply(manifests.namespace(NAMESPACE))
    kube.create(fleets.SERVER.node("only"))

    assert fill.fill_with_jobs(Site(control_plane), [SINGLE] * 9, "scheduler").placed == [SINGLE] * 8


@pytest.mark.live
def test_every_measurement_runs_on_a_hoster_with_one_tenant():
    estate = estates.Estate(tenants=1)
    with estates.built(estate, "sqlite") as (site, product):
        assert len(starts.time_starts(site.kube, 2, estate.tenant(0))) == 2
        assert len(pages.time_pages(product, estate, count=1)) == 5
        assert scale.memory("Toy", product).measured.split()[1] == "MiB"
        assert scale.listing(site) > 0
        assert len(arrivals.time_arrivals(site.kube, 2, estate.tenant(0))) == 2

        # Its five nodes have 40 GPUs: 24 in use and 8 held, which leaves one node empty.
        assert min(groups.measure(site, 2)) > 0
        site.kube.delete_all("Pod", NAMESPACE, gracePeriodSeconds=0)
        assert fill.fill(site, [WHOLE, SINGLE], "gpuplane").placed == [WHOLE]
        site.kube.delete_all("Pod", NAMESPACE, gracePeriodSeconds=0)
        wait_for(lambda: sites.availability(product)["free"] == 8)

        estates.inside(product, "records.book", estate.bookings)
        passes = scale.time_passes(product, estate, 1)
        assert (passes["device_writes"], passes["bookings"]) == (0, 10)
        assert estates.inside(product, "passes.time_search", 1, 1) > 0
        assert len(estates.inside(product, "reviews.time_admission", 1, 2, 1)) == 2


@pytest.mark.live
def test_the_close_that_is_measured_bills_what_the_summary_has():
    summary, closed = close.measured(tenants=3, records=50, database="sqlite")

    assert (closed["time"], closed["corrections"]) == (summary["time"], 3)
    assert summary["time"] > 0


@pytest.mark.parametrize("arguments", [["fill", "--trace"], ["outages", "--fault-trace"]])
def test_a_trace_that_cant_be_read_is_named(arguments, tmp_path, capsys):
    assert command.main([*arguments, str(tmp_path)]) == 2
    assert f"Can't read {tmp_path}" in capsys.readouterr().err
