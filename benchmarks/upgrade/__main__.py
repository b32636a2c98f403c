"""Upgrades from an earlier commit while tenants work. Exits with 1 if a hold or a GPU-second was lost."""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from benchmarks import commits
from benchmarks.upgrade import running
from benchmarks.upgrade.steps import WAYS

RELEASE = "8004725"


def main() -> int:
    parser = argparse.ArgumentParser("./run bench upgrade", description=__doc__)
    parser.add_argument("--from", dest="commit", default=RELEASE, help=f"default: {RELEASE}, which is 0.1.0")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="default: each in turn")
    parser.add_argument("--seconds", type=float, default=40, help="of load before the upgrade, and after it")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not commits.exists(options.commit):
        parser.error(f"this repository has no commit {options.commit!r}")
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    failed = False
    with commits.checked_out(options.commit) as source:
        for way in options.ways:
            folder = Path(tempfile.mkdtemp(prefix="gpuplane-upgrade-"))
            print(
                f"From {options.commit}, {way}. Logs are in {folder / 'logs'}, and stay if it fails.",
                flush=True,
            )
            result = running.run(folder, source, WAYS[way], options.seconds, options.seed)
            result.violations += [
                f"No pod or no VM started {phase} the upgrade, so there was no load."
                for phase in ("before", "after")
                if not all(_starts(result, *result.phases[phase]))
            ]
            print(report(result), flush=True)
            if result.violations or result.deadlocks > result.deadlocks_of_migrations:
                failed = True
            else:
                shutil.rmtree(folder)
    return int(failed)


def report(result: running.Result) -> str:
    lines = []
    for name, (since, until) in result.phases.items():
        outcomes = [went_through for at, went_through in result.attempts if since <= at < until]
        pods, vms = _starts(result, since, until)
        lines.append(
            f"{name.capitalize()}: {until - since:.0f} s, {pods} pod and {vms} VM starts, "
            f"{sum(outcomes)} actions done, {outcomes.count(False)} refused or failed"
        )
    since, until = result.phases["during"]
    orders, given_up, records = result.diary.orders, result.diary.given_up, result.records
    spanning = sum(at < since and given_up.get(name, until) >= until for name, (at, _) in orders.items())
    return "\n".join(
        [
            *lines,
            f"Migrations: {result.migrations}",
            f"Holds: {len(orders)}, {spanning} of them from before the upgrade until after it",
            f"Samples: {len(result.samples)}",
            f"Usage: {len(records)} records, {sum(record['estimated'] for record in records)} estimated",
            f"Deadlocks: {result.deadlocks}, {result.deadlocks_of_migrations} of them with a migration",
            f"Violations: {len(result.violations)}",
            *result.violations,
        ]
    )


def _starts(result: running.Result, since: float, until: float) -> tuple[int, int]:
    """Of pods, and of VMs."""
    pairs = pairwise(result.samples)
    new = [pod for earlier, later in pairs if since <= later.at < until for pod in later.pods - earlier.pods]
    return sum(not pod.is_vm for pod in new), sum(pod.is_vm for pod in new)


if __name__ == "__main__":
    sys.exit(main())
