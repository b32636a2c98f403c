"""One soak: faults while tenants work, then quiet, then everyone leaves, then the audit of the bill."""

import logging
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import redis

from benchmarks.soak import sabotage
from benchmarks.soak.checker import settling, usage
from benchmarks.soak.checker.promises import Promises, Violation
from benchmarks.soak.checker.reading import USAGE, Reader, Row, Sample
from benchmarks.soak.customers import Customer, Hoster
from benchmarks.soak.diary import Diary
from benchmarks.soak.faults import Faults, Kind
from benchmarks.soak.stage import OUTAGES, PARENTS, Stage

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 0.4
FAULTS_AT_ONCE = 4
SETTLE_SECONDS = 240

Complaints = Callable[[Sample, dict[tuple[str, str], int]], Iterator[Violation]]


@dataclass
class Result:
    faults: Counter[str] = field(default_factory=Counter)
    mid_task: Counter[str] = field(default_factory=Counter)
    exits: Counter[str] = field(default_factory=Counter)
    actions: Counter[str] = field(default_factory=Counter)
    # How many different ones the checker saw.
    seen: dict[str, set[object]] = field(default_factory=dict)
    samples: int = 0
    deadlocks: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    records: list[Row] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)


class Soak:
    """`until` ends it at the first violation of that promise."""

    def __init__(self, stage: Stage, seed: int, until: int | None = None) -> None:
        self.stage, self.seed, self._until = stage, seed, until
        self.diary = Diary()
        self.faults = Faults(stage, self.diary)
        self.result = Result(
            actions=self.diary.outcomes, mid_task=self.faults.mid_task, exits=self.faults.exits
        )
        self._people: list[Customer | Hoster] = [Hoster(stage, self.diary, seed)]
        self._people += [Customer(stage, self.diary, name, seed) for name in PARENTS]
        self._started_at = time.time()
        self._reader = Reader(stage.kube, stage.database_url, stage.cloud_file)
        self._promises = Promises(self.diary)
        self._moments: list[usage.Moment] = []
        self._last: Sample | None = None
        self._stopping = threading.Event()

    def run(self, schedule: list[Kind], pace: float, most_seconds: float) -> Result:
        """A fault starts every `pace` seconds on average, and none after `most_seconds`."""
        with closing(self._reader):
            with self._phase("faults"):
                self._storm(schedule, pace, most_seconds)
            with self._phase("settling"):
                self._await(self._unsettled)
            with self._phase("leaving"):
                for person in self._people:
                    person.leave()
                self._await(settling.left_behind)
            records = self._reader.query({"usage": USAGE})["usage"]
        self.result.records = [record for record in records if record["start"] >= self._started_at]
        postgresql_log = self.stage.product.processes["postgresql"].last_lines(sys.maxsize)
        self.result.deadlocks = postgresql_log.count("deadlock detected")
        if not self._has_enough:
            self._report(*usage.audit(self.result.records, self._moments))
        return self.result

    def await_emptiness(self) -> None:
        """After a soak that ended early, so that another can use the stage."""
        self._until = None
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
        return any(violation.promise == self._until for violation in self.result.violations)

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
                    self._look()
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
        deadline, open_points = time.monotonic() + SETTLE_SECONDS, [Violation(3, "Nothing can be read.")]
        next_word = time.monotonic() + 10
        while open_points and time.monotonic() < deadline and not self._has_enough:
            if time.monotonic() > next_word:
                log.info("Not yet: %s", open_points[0].what)
                next_word += 10
            if sample := self._look():
                open_points = list(complaints(sample, self._reader.deployments()))
        if not self._has_enough:
            self._report(*(Violation(n, f"After {SETTLE_SECONDS} s: {what}") for n, what in open_points))

    def _unsettled(self, sample: Sample, deployments: dict[tuple[str, str], int]) -> Iterator[Violation]:
        """One replica would hide that its twin never recovered, so each is asked for a sign of life."""
        yield from settling.unsettled(sample, deployments)
        product = self.stage.product
        workers = sum("--queue" in process.command for process in product.roles)
        with redis.Redis.from_url(product.env["REDIS_URL"], socket_timeout=30) as client:
            listening = sum(each["cmd"] == "brpop" for each in client.client_list())
        if listening < workers:
            yield Violation(3, f"Only {listening} of {workers} workers take tasks.")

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
            self._count(sample)
        return sample

    def _count(self, sample: Sample) -> None:
        sightings: dict[str, list[object]] = {
            "pods run": [pod.uid for pod in sample.running if not pod.vm],
            "VMs run": [pod.uid for pod in sample.running if pod.vm],
            "holds placed": [(d["tenant"], d["name"]) for d in sample.devices if d["held"] and d["placed"]],
            "devices Lost": [(d["tenant"], d["name"]) for d in sample.devices if d["phase"] == "Lost"],
            "droplets": [key for key in sample.cloud if key[0] == "droplets"],
        }
        for name, found in sightings.items():
            self.result.seen.setdefault(name, set()).update(found)

    def _report(self, *violations: Violation) -> None:
        for violation in violations:
            if violation not in self.result.violations:
                log.error("Promise %d is broken: %s", *violation)
                self.result.violations.append(violation)


def sabotaged(stage: Stage, name: str, seed: int, pace: float) -> tuple[Soak, Violation | None]:
    """Soaks gpuplane with that bug, and returns the first violation of the promise that it breaks."""
    bug = sabotage.SABOTAGES[name]
    with sabotage.running_with(name, stage.replicas(bug.role)):
        soak = Soak(stage, seed, until=bug.promise)
        result = soak.run(soak.faults.repeated(bug.fault, bug.faults), pace, SETTLE_SECONDS)
    return soak, next(
        (violation for violation in result.violations if violation.promise == bug.promise), None
    )
