"""One soak: faults while tenants work, then quiet, then everyone leaves, then the audit of the bill."""

import json
import logging
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import redis

from benchmarks.soak import cast, sabotage
from benchmarks.soak.checker import incidents, settling, sightings, spot, statements, usage, webhooks
from benchmarks.soak.checker.promises import Promises
from benchmarks.soak.checker.queries import BOOKS, EVENTS, Row
from benchmarks.soak.checker.reading import Reader, Sample
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.diary import Diary
from benchmarks.soak.faults import Faults, Kind
from benchmarks.soak.receiver import receiving
from benchmarks.soak.stage import OUTAGES, Stage

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 0.4
FAULTS_AT_ONCE = 4
SETTLE_SECONDS = 240
# A sabotaged gpuplane may never settle.
SABOTAGED_SETTLE_SECONDS = 45

Complaints = Callable[[Sample, dict[tuple[str, str], int]], Iterator[Violation]]


@dataclass
class Result:
    faults: Counter[str] = field(default_factory=Counter)
    mid_task: Counter[str] = field(default_factory=Counter)
    struck: Counter[str] = field(default_factory=Counter)
    exits: Counter[str] = field(default_factory=Counter)
    actions: Counter[str] = field(default_factory=Counter)
    # The different ones that the checker saw during the faults.
    seen: dict[str, set[object]] = field(default_factory=dict)
    samples: int = 0
    deadlocks: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    records: list[Row] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)


class Soak:
    """`until` ends it as soon as those sabotages are caught."""

    def __init__(self, stage: Stage, seed: int, until: Sequence[sabotage.Sabotage] = ()) -> None:
        self.stage, self.seed, self._until = stage, seed, until
        self._patience = SABOTAGED_SETTLE_SECONDS if until else SETTLE_SECONDS
        self.diary = Diary()
        self.faults = Faults(stage, self.diary)
        self.result = Result(
            actions=self.diary.outcomes, mid_task=self.faults.mid_task, exits=self.faults.exits
        )
        self.result.struck = self.faults.struck
        self._started_at = time.time()
        self._people = list(cast.everyone(stage, self.diary, seed))
        self._reader = Reader(stage.kube, stage.database_url, stage.cloud_file, stage.cluster.audit_log)
        self._promises = Promises(self.diary)
        self._moments: list[usage.Moment] = []
        self._last: Sample | None = None
        self._stopping = threading.Event()

    def run(self, schedule: list[Kind], pace: float, most_seconds: float) -> Result:
        """A fault starts every `pace` seconds on average, and none after `most_seconds`."""
        with closing(self._reader), receiving(self.stage.product.api, self.diary, self.seed):
            with self._phase("faults"):
                self._storm(schedule, pace, most_seconds)
            with self._phase("settling"):
                self._await(self._unsettled)
            with self._phase("leaving"):
                for person in self._people:
                    person.leave()
                self._await(self._left_behind)
            books = self._reader.query(BOOKS)
        self.result.records = [record for record in books["usage"] if record["start"] >= self._started_at]
        postgresql_log = self.stage.product.processes["postgresql"].last_lines(sys.maxsize)
        self.result.deadlocks = postgresql_log.count("deadlock detected")
        if not self._has_enough:
            self._audit(books)
        # The database goes with the stage, and a violation is hard to trace without these.
        for name in ("events", "usage", "earnings"):
            lines = (json.dumps(row, default=str) + "\n" for row in books[name])
            (self.stage.product.folder / "logs" / f"{name}.jsonl").write_text("".join(lines))
        return self.result

    def await_emptiness(self) -> None:
        """After a soak that ended early, so that another can use the stage."""
        self._until = ()
        with closing(self._reader):
            self._await(settling.left_behind)

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        log.info("Phase: %s", name)
        started = time.monotonic()
        yield
        self.result.seconds[name] = time.monotonic() - started

    @property
    def _has_enough(self) -> bool:
        return bool(self._until) and all(bug.caught_in(self.result.violations) for bug in self._until)

    @property
    def _is_busy(self) -> bool:
        """Faults wait for this, so that even the first has something to break."""
        return all(self.result.seen.get(name) for name in ("holds placed", "droplets"))

    def _storm(self, schedule: list[Kind], pace: float, most_seconds: float) -> None:
        with ThreadPoolExecutor(len(self._people) + 1) as pool:
            tasks = [
                pool.submit(self._strike, schedule, pace, time.monotonic() + most_seconds),
                *(pool.submit(person.work, self._stopping) for person in self._people),
            ]
            try:
                while not all(task.done() for task in tasks):
                    if sample := self._look():
                        self._count(sample)
                    if self._has_enough or any(task.done() for task in tasks):
                        self._stopping.set()
            finally:
                self._stopping.set()
        for task in tasks:
            task.result()
        self.stage.cloud.put("/faults", json={}).raise_for_status()

    def _strike(self, schedule: list[Kind], pace: float, deadline: float) -> None:
        chance, slots = random.Random(f"{self.seed} pace"), threading.Semaphore(FAULTS_AT_ONCE)
        while not (self._is_busy or self._stopping.wait(SAMPLE_SECONDS) or time.monotonic() > deadline):
            continue
        injected: list[Future[None]] = []
        with ThreadPoolExecutor(FAULTS_AT_ONCE) as pool:
            for number, kind in enumerate(schedule, 1):
                if self._stopping.wait(chance.uniform(0, 2 * pace)) or time.monotonic() > deadline:
                    break
                slots.acquire()
                log.info("Fault %d: %s", number, kind.name)
                injected.append(pool.submit(kind.inject, random.Random(f"{self.seed} fault {number}")))
                injected[-1].add_done_callback(lambda _: slots.release())
                self.result.faults[kind.name] += 1
        for fault in injected:
            fault.result()

    def _await(self, complaints: Complaints) -> None:
        deadline, open_points = time.monotonic() + self._patience, [Violation(3, "Nothing can be read.")]
        next_word = time.monotonic() + 10
        while open_points and time.monotonic() < deadline and not self._has_enough:
            if time.monotonic() > next_word:
                log.info("Not yet: %s", open_points[0].what)
                next_word += 10
            if sample := self._look():
                open_points = list(complaints(sample, self._reader.deployments()))
        if not self._has_enough:
            self._report(*(Violation(n, f"After {self._patience} s: {what}") for n, what in open_points))

    def _unsettled(self, sample: Sample, deployments: dict[tuple[str, str], int]) -> Iterator[Violation]:
        """One replica would hide that its twin never recovered, so each is asked for a sign of life."""
        yield from settling.unsettled(sample, deployments)
        product = self.stage.product
        workers = sum("--queue" in process.command for process in product.roles)
        with redis.Redis.from_url(product.env["REDIS_URL"], socket_timeout=30) as client:
            listening = sum(each["cmd"] == "brpop" for each in client.client_list())
        if listening < workers:
            yield Violation(3, f"Only {listening} of {workers} workers take tasks.")

    def _left_behind(self, sample: Sample, deployments: dict[tuple[str, str], int]) -> Iterator[Violation]:
        yield from settling.left_behind(sample, deployments)
        for part in self._reader.parts_of_vms():
            yield Violation("VMs", f"{part} is left of a VM that was deleted.")
        yield from webhooks.undelivered(self._reader.query({"events": EVENTS})["events"], self.diary)

    def _audit(self, books: dict[str, list[Row]]) -> None:
        earnings = [earning for earning in books["earnings"] if earning["start"] >= self._started_at]
        self._report(
            *usage.audit(self.result.records, self._moments, self.diary.clock_error, self.diary.stalls),
            *spot.audit_earnings(earnings, self.result.records, self.diary.clock_error),
            *incidents.audit_credits(books["credits"], self.diary.wholly_credited),
            *statements.audit(books),
        )

    def _look(self) -> Sample | None:
        time.sleep(SAMPLE_SECONDS)
        self.faults.supervise()
        before, self._last = self._last.after if self._last else None, None
        with suppress(*OUTAGES):
            self._last = self._reader.sample(before)
        if sample := self._last:
            self.result.samples += 1
            self._moments.append(usage.moment_of(sample))
            self._report(*self._promises.check(sample))
        return sample

    def _count(self, sample: Sample) -> None:
        for name, found in sightings.of(sample, self.diary).items():
            self.result.seen.setdefault(name, set()).update(found)

    def _report(self, *violations: Violation) -> None:
        for violation in violations:
            if violation not in self.result.violations:
                log.error("Promise %s is broken: %s", *violation)
                self.result.violations.append(violation)


def sabotaged(
    stage: Stage, names: Sequence[str], seed: int, pace: float
) -> tuple[Soak, dict[str, Violation | None]]:
    """Soaks gpuplane with those bugs, and returns the violation by which each was caught."""
    bugs = {name: sabotage.SABOTAGES[name] for name in names}
    with sabotage.running_with(names, stage):
        # An earlier sabotage may have made a node seem to have more GPUs, which would now be missing.
        for node in stage.product.api.list("nodes"):
            stage.product.api.post(f"nodes/{node['id']}/restore")
        soak = Soak(stage, seed, until=list(bugs.values()))
        longest = max(bugs.values(), key=lambda bug: bug.faults)
        result = soak.run(soak.faults.repeated(longest.fault, longest.faults), pace, SETTLE_SECONDS)
    return soak, {name: bug.caught_in(result.violations) for name, bug in bugs.items()}
