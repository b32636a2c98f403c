"""Spot work runs only on what is idle or lent, and leaves with its notice."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.reading import Pod, Sample
from benchmarks.soak.checker.usage import ClockError, gpus_at
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.terms import NOTICE_SECONDS


def stays_off_unlent_holds(history: History) -> Iterator[Violation]:
    sample = history.sample
    for name, node in sample.after.nodes.items():
        holds = {
            (d["tenant"], d["name"]): d["count"]
            for d in sample.placed_on(name)
            if d["held"] and not d["lend"]
        }
        staying = (pod for pod in sample.running if pod.node == name and not pod.is_ending)
        others = [pod for pod in staying if (pod.namespace, sample.hold_of(pod)) not in holds]
        if node.healthy and holds and sum(holds.values()) + sum(pod.gpus for pod in others) > node.gpus:
            for pod in (pod for pod in others if pod.spot):
                yield Violation(1, f"{pod} stays on {name}, on the GPUs of a hold that isn't lent.")


def victims_are_deleted(history: History) -> Iterator[Violation]:
    for pod in victims(history.sample):
        if pod.grace is None or pod.grace > NOTICE_SECONDS:
            yield Violation("Spot", f"{pod} is reclaimed, and isn't made to go within its notice.")


def victims_get_their_notice(history: History) -> Iterator[Violation]:
    """Each has a longer grace of its own. A grace of 0 is the kubelet's, once the containers have ended.

    Only a deletion that has just begun is judged. The API server shows 1 for one that is shortened past its time.
    """
    last, sample = history.last, history.sample
    unwarned = {pod.uid for pod in last.after.pods.values() if not pod.is_ending}
    for pod in victims(sample) if sample.after.at - last.after.at < NOTICE_SECONDS - 1 else ():
        if (
            pod.uid in unwarned
            and pod.grace
            and pod.grace < NOTICE_SECONDS
            and not history.was_stopped_by_its_tenant(pod)
        ):
            yield Violation("Spot", f"{pod} was given a notice of only {pod.grace} s.")


def victims(sample: Sample) -> list[Pod]:
    return [pod for pod in sample.running if sample.device_of.get(pod.uid, {}).get("reclaimed")]


def audit_earnings(
    earnings: list[Row], records: list[Row], clock_error: ClockError = lambda _: 0
) -> Iterator[Violation]:
    """A GPU earns only while both its hold and its borrower are billed for it. Tried in the middle of each earning."""
    billed, earned = defaultdict(list), defaultdict(list)
    for record in records:
        billed[record["device_id"]].append(record)
    for earning in earnings:
        earned[earning["device_id"]].append(earning)
        earned[earning["borrower_id"]].append(earning)
    for earning in earnings:
        at = (earning["start"] + (earning["end"] or inf)) / 2
        sides = earning["device_id"], earning["borrower_id"]
        # Two clocks can stamp the end of one loan after the start of the next.
        is_over = any(
            gpus_at(earned[each], at, clock_error(at)) > gpus_at(billed[each], at) for each in sides
        )
        if is_over or not earning["end"]:
            hold = f"{earning['tenant']}/{earning['device']}"
            yield Violation(5, f"{hold} earns for more than was lent and borrowed, at {at:.3f} (Unix time).")
