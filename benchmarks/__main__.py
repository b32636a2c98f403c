"""`./run bench`: prints each figure beside its baseline and target, and exits with 1 if one is missed."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from benchmarks import admission, backlog, close, commits, figures, fill, fleets, groups, scale, starts
from benchmarks.figures import Figure
from benchmarks.simulation import busy, outages, traces
from benchmarks.sites import DATABASES
from controlplane.processes.process import StartError

BENCHMARKS = ("fill", "jobs", "start", "group", "backlog", "admission", "scale", "close")
# These take many minutes for each seed, so they run only when they are named.
SIMULATIONS = ("busy", "outages")
GROUP_SIZE = 512


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {number}")
    return number


def existing(path: str) -> Path:
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"can't read {path}, which doesn't exist")
    return Path(path)


def commit(name: str) -> str:
    if not commits.exists(name):
        raise argparse.ArgumentTypeError(f"this repository has no commit {name!r}")
    return name


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description="Measures gpuplane against a sandbox. Figures go to stdout, and progress to stderr.",
        epilog="`./run bench soak --help` describes the fault soak, and `upgrade --help` the upgrade under load.",
    )
    add, known = parser.add_argument, ", ".join(BENCHMARKS + SIMULATIONS)
    add("benchmarks", nargs="*", metavar="BENCHMARK", help=f"{known} (default: all but the last two)")
    add("--databases", nargs="+", choices=DATABASES, default=["postgresql"], help="default: postgresql")
    add(
        "--seeds",
        nargs="+",
        type=int,
        default=[1, 2, 3],
        help="default: 1 2 3; start uses the first",
    )
    add("--trace", type=existing, metavar="FOLDER", help="Alibaba's cluster-trace-gpu-v2023")
    add("--fault-trace", type=existing, metavar="FILE", help="InfiniteHBD-Trace's faults, for outages")
    add("--nodes", type=positive, default=900, help="of the fleet generated without a trace (default: 900)")
    add(
        "--tenants",
        type=positive,
        default=1000,
        help="sizes backlog, admission, scale and close (default: 1000)",
    )
    add("--repeats", type=positive, default=200, help="of each start and page (default: 200)")
    add("--against", type=commit, metavar="COMMIT", help="start's baseline, in place of kube-scheduler")
    options = parser.parse_args(arguments)
    if unknown := set(options.benchmarks) - {*BENCHMARKS, *SIMULATIONS}:
        parser.error(f"there is no benchmark {min(unknown)!r}: choose from {known}")
    if options.against and options.benchmarks != ["start"]:
        parser.error("--against works only with the benchmark start")
    return options


def measure(benchmark: str, options: argparse.Namespace) -> Iterator[Figure]:
    trace, faults, databases = options.trace, options.fault_trace, options.databases
    fleet = fleets.from_trace(trace) if trace else fleets.generated(options.nodes)
    seeds, repeats, tenants = options.seeds, options.repeats, options.tenants
    runs: dict[str, Iterable[Iterable[Figure]]] = {
        "fill": (fill.run(fleet, seed, databases) for seed in seeds),
        "jobs": (fill.run_with_jobs(fleet, seed, databases) for seed in seeds),
        "start": [
            starts.against(options.against, fleet, seeds[0], databases, repeats)
            if options.against
            else starts.run(fleet, seeds[0], databases, repeats)
        ],
        "group": (groups.run(fleet, GROUP_SIZE, database) for database in databases),
        "backlog": (backlog.run(5 * tenants, database, repeats) for database in databases),
        "admission": (admission.run(10 * tenants, database, repeats) for database in databases),
        "scale": (scale.run(tenants, database, repeats) for database in databases),
        "close": (close.run(tenants, database) for database in databases),
        "busy": (
            busy.run(traces.jobs_from_trace(trace) if trace else traces.generated_jobs(), seed)
            for seed in seeds
        ),
        "outages": (
            outages.run(traces.faults_from_trace(faults) if faults else traces.generated_faults(), seed)
            for seed in seeds
        ),
    }
    return chain.from_iterable(runs[benchmark])


def main(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] in ("soak", "upgrade"):
        os.execv(sys.executable, [sys.executable, "-m", f"benchmarks.{arguments[0]}", *arguments[1:]])
    options, missed = parse(arguments), False
    print(figures.HEADING, flush=True)
    try:
        for benchmark in options.benchmarks or BENCHMARKS:
            for figure in measure(benchmark, options):
                print(figure, flush=True)
                missed |= not figure.is_met
    except (StartError, TimeoutError) as error:
        print(error, file=sys.stderr)
        return 2
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
