from clusters.mirror.pacing import LONGEST_SECONDS, NEW_FOR_SECONDS, SHORTEST_SECONDS, Pace
from clusters.objects import names
from clusters.objects.facts import Pod


def pod(number, gates=(names.GATE,), **fields):
    return Pod(uid=str(number), name=f"pod-{number}", gates=gates, **fields)


def after_a_burst():
    pace = Pace()
    for number in range(100):
        pace.see(pod(number), now=0)
    return pace


def test_pods_that_come_one_after_another_are_each_reported_at_once():
    pace = Pace()
    for number in range(100):
        pace.see(pod(number), now=0)
        assert pace.seconds_to_gather(now=0) == SHORTEST_SECONDS
        pace.see(pod(number, gone=True) if number % 2 else pod(number, gates=()), now=0)


def test_a_queue_at_the_gate_is_reported_in_batches():
    assert after_a_burst().seconds_to_gather(now=0) == LONGEST_SECONDS


def test_a_lull_after_a_burst_counts_as_time_gathered():
    assert after_a_burst().seconds_to_gather(now=LONGEST_SECONDS / 4) == LONGEST_SECONDS * 3 / 4
    assert after_a_burst().seconds_to_gather(now=LONGEST_SECONDS) == SHORTEST_SECONDS


def test_pods_that_wait_for_capacity_do_not_slow_those_that_come_later():
    pace = after_a_burst()
    pace.see(pod("later"), now=NEW_FOR_SECONDS)
    assert pace.seconds_to_gather(now=NEW_FOR_SECONDS) == SHORTEST_SECONDS
