"""`./run bench`: prints each figure beside its baseline and target, and exits with 1 if one is missed."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import close, commits, figures, fill, fleets, scale, starts
from benchmarks.figures import Figure
from benchmarks.sites import DATABASES
from controlplane.processes.process import StartError

BENCHMARKS = ("fill", "start", "scale", "close")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {number}")
    return number


def trace(folder: str) -> fleets.Fleet:
    try:
        return fleets.from_trace(Path(folder))
    except (OSError, KeyError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"can't read the trace: {error!s}") from None


def commit(name: str) -> str:
    if not commits.exists(name):
        raise argparse.ArgumentTypeError(f"this repository has no commit {name!r}")
    return name


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description="Measures gpuplane against a sandbox. Figures go to stdout, and progress to stderr.",
        epilog="`./run bench soak --help` describes the fault soak.",
    )
    add = parser.add_argument
    add("benchmarks", nargs="*", metavar="BENCHMARK", help=f"{', '.join(BENCHMARKS)} (default: all)")
    add("--databases", nargs="+", choices=DATABASES, default=["postgresql"], help="default: postgresql")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="default: 1 2 3; start uses the first")
    add("--trace", type=trace, metavar="FOLDER", help=f"with {fleets.NODE_FILE} and {fleets.TASK_FILE}")
    add("--nodes", type=positive, default=900, help="of the fleet generated without a trace (default: 900)")
    add("--tenants", type=positive, default=1000, help="for scale and close (default: 1000)")
    add("--repeats", type=positive, default=200, help="of each start and page (default: 200)")
    add("--against", type=commit, metavar="COMMIT", help="start's baseline, in place of kube-scheduler")
    options = parser.parse_args(arguments)
    if unknown := set(options.benchmarks) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}: choose from {', '.join(BENCHMARKS)}")
    if options.against and options.benchmarks != ["start"]:
        parser.error("--against works only with the benchmark start")
    return options


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    fleet = options.trace or fleets.generated(options.nodes)
    for benchmark in options.benchmarks or BENCHMARKS:
        if benchmark == "fill":
            for seed in options.seeds:
                yield from fill.run(fleet, seed, options.databases)
        elif options.against:
            yield from starts.against(
                options.against, fleet, options.seeds[0], options.databases, options.repeats
            )
        elif benchmark == "start":
            yield from starts.run(fleet, options.seeds[0], options.databases, options.repeats)
        elif benchmark == "close":
            for database in options.databases:
                yield from close.run(options.tenants, database)
        else:
            for database in options.databases:
                yield from scale.run(options.tenants, database, options.repeats)


def main(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "soak":
        os.execv(sys.executable, [sys.executable, "-m", "benchmarks.soak", *arguments[1:]])
    options, missed = parse(arguments), False
    print(figures.HEADING, flush=True)
    try:
        for figure in measure(options):
            print(figure, flush=True)
            missed |= not figure.is_met
    except (StartError, TimeoutError) as error:
        print(error, file=sys.stderr)
        return 2
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
