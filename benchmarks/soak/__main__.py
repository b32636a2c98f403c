"""Runs a soak and prints what it saw. Exits with 1 if a promise was broken."""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.soak.checker.violations import PROMISES
from benchmarks.soak.running import Result, Soak, sabotaged
from benchmarks.soak.sabotage import ROUNDS, SABOTAGES
from benchmarks.soak.stage import Stage, staged

# From this many faults on, a run fails if something that the soak covers never happened.
FULL_RUN = 100
# Whether a bug gets an occasion to show is left to the tenants' chance, and to the other bugs of its round.
MORE_TRIES = 4


def main() -> int:
    parser = argparse.ArgumentParser("./run bench soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--pace", type=float, default=2, help="mean seconds between faults")
    parser.add_argument("--minutes", type=float, default=20, help="no fault starts later than this")
    parser.add_argument(
        "--only", nargs="+", metavar="WORD", help="only the kinds of fault with one of these in their name"
    )
    parser.add_argument(
        "--sabotage",
        nargs="*",
        choices=SABOTAGES,
        help="instead, put these bugs (default: all) into gpuplane, a few at a time, and fail if one goes unnoticed",
    )
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    folder = Path(tempfile.mkdtemp(prefix="gpuplane-soak-"))
    print(
        f"Seed {options.seed}. Logs are in {folder / 'logs'}, and stay there if the soak fails.", flush=True
    )
    with staged(folder) as stage:
        passed = soak(stage, options) if options.sabotage is None else prove_checker(stage, options)
    if passed:
        shutil.rmtree(folder)
    return int(not passed)


def soak(stage: Stage, options: argparse.Namespace) -> bool:
    run = Soak(stage, options.seed)
    if options.only:
        run.faults.keep_only(options.only)
    result = run.run(run.faults.schedule(options.seed, options.faults), options.pace, options.minutes * 60)
    print(report(result))
    is_hollow = options.faults >= FULL_RUN and not all(result.seen.values())
    return not (result.violations or result.deadlocks or is_hollow)


def prove_checker(stage: Stage, options: argparse.Namespace) -> bool:
    earlier, missed = None, 0
    rounds = ([name for name in each if name in (options.sabotage or SABOTAGES)] for each in ROUNDS)
    due = [(names, 0) for names in rounds if names]
    while due:
        names, tried = due.pop(0)
        if earlier:
            earlier.await_emptiness()
        earlier, catches = sabotaged(stage, names, options.seed + tried, options.pace)
        for name, caught in catches.items():
            if not caught and tried < MORE_TRIES:
                print(f"{name}: not seen yet, so it runs again, alone", flush=True)
                due.insert(0, ([name], tried + 1))
                continue
            verdict = f"caught under {caught.promise}. {caught.what}" if caught else "MISSED"
            print(f"{name}: {verdict}", flush=True)
            missed += caught is None
    return not missed


def report(result: Result) -> str:
    gpu_seconds = sum(r["count"] * (r["end"] - r["start"]) for r in result.records if r["end"])
    estimated = sum(record["estimated"] for record in result.records)
    lines = [
        f"Faults: {result.faults.total()} ({_listed(result.faults)})",
        f"Struck while holding a lease: {_listed(result.mid_task)}",
        f"Seen to strike: {_listed(result.struck)}",
        f"Exits by themselves: {_listed(result.exits) or 'none'}",
        f"Actions: {_listed(result.actions)}",
        f"Samples: {result.samples}",
        f"Seen during the faults: {_listed({name: len(found) for name, found in result.seen.items()})}",
        f"Never seen: {', '.join(name for name, found in result.seen.items() if not found) or 'nothing'}",
        f"Usage: {len(result.records)} records, {estimated} estimated, {gpu_seconds:.0f} GPU-seconds",
        f"Deadlocks: {result.deadlocks}",
        f"Seconds: {_listed(result.seconds)}",
    ]
    for number, promise in PROMISES.items():
        broken = [violation.what for violation in result.violations if violation.promise == number]
        lines.append(
            f"{number}. {promise}: {f'BROKEN {len(broken)} times. {broken[0]}' if broken else 'kept'}"
        )
    return "\n".join(lines)


def _listed(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {figure:.0f}" for name, figure in sorted(figures.items()))


if __name__ == "__main__":
    sys.exit(main())
