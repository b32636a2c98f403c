"""That the simulations count right, on cases that are small enough to work out by hand."""

import json
from datetime import timedelta

import pytest

from benchmarks import fleets
from benchmarks.simulation import busy, outages, playing_bookings, playing_jobs, traces
from benchmarks.simulation.cluster import DAY, HOUR, MINUTE
from benchmarks.simulation.playing_bookings import Ask
from benchmarks.simulation.playing_jobs import Job
from benchmarks.simulation.traces import FaultTrace, JobMix, Outage
from controlplane.processes.process import StartError

OFF, PATIENCE = timedelta(0), timedelta(minutes=10)
# On one node. The second small job overlaps the first, so the node is never empty unless it is kept.
JOBS = [Job(0, 1, 30 * MINUTE), Job(MINUTE, 8, 10 * MINUTE), Job(20 * MINUTE, 1, HOUR)]


def in_minutes(played):
    waits = {gpus: [wait / MINUTE for wait in each] for gpus, each in played.waits.items()}
    return waits, dict(played.still_waiting), played.used / MINUTE, played.offered / MINUTE


def test_a_job_that_never_starts_counts_with_its_wait_so_far():
    played = playing_jobs.Player(1, OFF).play(JOBS, HOUR)

    assert in_minutes(played) == ({1: [0, 0], 8: [59]}, {8: 1}, 30 + 40, 8 * 60)


def test_with_the_queue_on_the_small_job_waits_and_the_warm_up_is_not_counted():
    played = playing_jobs.Player(1, PATIENCE, warm_up=10 * MINUTE).play(JOBS, HOUR)

    assert in_minutes(played) == ({1: [0, 20], 8: [29]}, {}, 20 + 8 * 10 + 20, 8 * 50)


def test_reclaimed_spot_work_takes_its_notice_loses_what_it_did_and_starts_over():
    large = Job(5 * MINUTE, 8, 10 * MINUTE)

    played = playing_jobs.Player(1, PATIENCE).play([large], HOUR, spot_seconds=iter([20 * MINUTE]))

    assert in_minutes(played) == ({8: [1]}, {}, 6 + 8 * 10 + 20, 8 * 60)
    assert (played.used_by_spot, played.lost_to_reclaims) == (26 * MINUTE, 6 * MINUTE)


@pytest.mark.parametrize("patience", [OFF, PATIENCE])
def test_showing_the_planner_only_the_oldest_waiters_changes_no_outcome(patience):
    scene = busy.Scene(JobMix([1, 1, 1, 4, 8], [120, 300, 1200]), seed=1, load=1.8, nodes=2, seconds=HOUR)

    few, everyone = (
        playing_jobs.Player(scene.nodes, patience, lookahead=lookahead).play(scene.jobs(), scene.seconds)
        for lookahead in (None, 999)
    )

    assert few == everyone
    assert few.still_waiting.total() > 8


def test_jobs_arrive_at_the_stated_share_of_capacity():
    scene = busy.Scene(JobMix([1, 8], [600, 7200]), seed=1, load=1.1)

    asked = sum(job.gpus * job.seconds for job in scene.jobs())

    assert asked / (40 * 8 * 7 * DAY) == pytest.approx(1.1, rel=0.03)


def test_a_busy_fleet_that_misses_its_targets_says_so():
    def missed(wait, used):
        off, on = (playing_jobs.Played({8: [each]}, offered=100, used=used) for each in (100, wait))
        with_spot = playing_jobs.Played({8: [69]}, offered=100, used=used)
        return [f.name for f in busy.compare("B", off, on, with_spot, has_targets=True) if not f.is_met]

    assert missed(wait=69, used=98) == []
    assert missed(wait=71, used=97) == ["B: p99 wait, 8 GPUs", "B, spot: GPUs in use"]


def test_an_outage_costs_the_time_until_it_is_noticed_and_the_grace_if_there_is_a_spare():
    trace = FaultTrace(2, DAY, [Outage(0, 2 * HOUR, 5 * HOUR)])

    played = playing_bookings.Player(trace).play([Ask(0, 1, HOUR, 11 * HOUR)])

    assert (played.booked, played.supplied, played.supplied_unmoved) == (10 * HOUR, 10 * HOUR - 350, 7 * HOUR)
    assert [figure.is_met for figure in outages.judge("O", trace, played)] == [True, False, True]


@pytest.mark.parametrize(("fails_at", "warned_at"), [(HOUR, HOUR + 350), (2 * HOUR - 10, None)])
def test_a_booking_with_a_dead_node_is_late_whether_or_not_anyone_knew(fails_at, warned_at):
    trace = FaultTrace(2, DAY, [Outage(0, fails_at, 3 * HOUR)])

    played = playing_bookings.Player(trace).play([Ask(0, 2, 2 * HOUR, 4 * HOUR)])

    assert [(each.whole_at, each.warned_at) for each in played.bookings] == [(3 * HOUR, warned_at)]
    assert played.supplied == (2 if warned_at else 3) * HOUR
    assert [figure.is_met for figure in outages.judge("O", trace, played)] == [False, False, bool(warned_at)]


def test_what_is_left_of_a_rejected_request_is_sold_in_parts():
    played = playing_bookings.Player(FaultTrace(1, 2 * DAY, [])).play([Ask(0, 1, 0, HOUR), Ask(0, 2, 0, DAY)])

    assert [each.ask[1:] for each in played.bookings] == [(1, 0, HOUR), (1, 12 * HOUR, DAY)]


def test_the_requests_add_up_to_nine_tenths_of_the_nodes_at_any_time():
    asks = list(outages.asks(400, 100 * DAY, seed=1))

    for at in (0, 33 * DAY, 99 * DAY):
        assert sum(ask.nodes for ask in asks if ask.starts_at <= at < ask.ends_at) == 360


def test_overlapping_faults_of_a_node_are_one_outage(tmp_path):
    events = [("a", 1, "start"), ("a", 2, "start"), ("a", 3, "end"), ("b", 3, "start"), ("a", 4, "end")]
    rows = [{"node_id": node, "event_time": day, "event_type": f"fault_{kind}"} for node, day, kind in events]
    (file := tmp_path / "faults.json").write_text(json.dumps(rows))

    trace = traces.faults_from_trace(file)

    assert [outage[1:] for outage in trace.outages] == [(DAY, 4 * DAY), (3 * DAY, 4 * DAY)]
    file.write_text(json.dumps(rows[2:]))
    with pytest.raises(StartError, match="never started"):
        traces.faults_from_trace(file)


def test_run_times_are_those_of_gpu_tasks_that_ran_and_at_most_a_day(tmp_path):
    (tmp_path / fleets.NODE_FILE).write_text("sn,cpu_milli,memory_mib,gpu\nn,1,1,8\n")
    (tmp_path / fleets.TASK_FILE).write_text("name,cpu_milli,memory_mib,num_gpu\na,1,1,2\nb,1,1,0\n")
    (tmp_path / traces.TIMES_FILE).write_text(
        "name,num_gpu,deletion_time,scheduled_time\na,1,70,10\nb,1,999999,0\nc,1,50,\nd,0,9,1\n"
    )

    assert traces.jobs_from_trace(tmp_path) == JobMix([2], [60, DAY])


def test_both_benchmarks_run_on_generated_workloads():
    of_jobs = list(busy.run(traces.generated_jobs(), seed=1, nodes=1, seconds=HOUR // 2))
    of_outages = list(outages.run(traces.generated_faults(nodes=10, days=30), seed=1))

    assert [each.measured for each in of_jobs if each.name.endswith("spot: GPUs in use")] == ["100.00%"] * 2
    assert [each.is_met for each in of_outages] == [True] * 3
