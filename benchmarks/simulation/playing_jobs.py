"""Plays a stream of jobs, and perhaps a backlog of spot work, on a simulated cluster."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from benchmarks.simulation.cluster import GPUS_PER_NODE, SimulatedCluster
from gpus.planner.placing import fair_queue
from gpus.planner.state.plan import Plan

# A pass runs this often, and every time is a whole number of these.
STEP = 60


class Job(NamedTuple):
    arrives_at: float
    gpus: int
    seconds: int
    spot: bool = False


@dataclass
class Played:
    # By size, of all but spot work. One that still waits at the end counts with its wait so far.
    waits: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    still_waiting: Counter[int] = field(default_factory=Counter)
    # GPU-seconds, after the warm-up. Those that were used include spot's, and those include the lost ones.
    offered: float = 0
    used: float = 0
    used_by_spot: float = 0
    lost_to_reclaims: float = 0


class Player:
    """Of each size, the planner is shown only the oldest waiters: all that could fit, and `lookahead` more.

    It serves equal requests oldest first, so that changes no outcome, and a queue of thousands takes no longer.
    """

    def __init__(
        self, nodes: int, patience: timedelta, warm_up: int = 0, lookahead: int | None = None
    ) -> None:
        self.cluster, self.played = SimulatedCluster(nodes, patience=patience), Played()
        self._gpus, self._warm_up = nodes * GPUS_PER_NODE, warm_up
        may_get_room = max(1, int(fair_queue.SHARE_OF_NODES * nodes)) if patience else 0
        self._lookahead = may_get_room if lookahead is None else lookahead
        # These two by size and whether it is spot.
        self._unshown: dict[tuple[int, bool], deque[Job]] = defaultdict(deque)
        self._shown: Counter[tuple[int, bool]] = Counter()
        # By the UIDs of their pods.
        self._jobs: dict[str, Job] = {}
        self._started_at: dict[str, float] = {}
        self._ending: dict[float, list[str]] = defaultdict(list)
        # The GPUs in use, by whether that is as spot, and by node.
        self._running = {spot: Counter[str]() for spot in (False, True)}

    def play(self, jobs: Iterable[Job], seconds: int, spot_seconds: Iterator[int] | None = None) -> Played:
        """`jobs` are in order of arrival. `spot_seconds` are the run times of a backlog of 1-GPU spot jobs."""
        coming = deque(jobs)
        for now in range(0, seconds, STEP):
            self.cluster.now = now
            for uid in self._ending.pop(now, ()):
                self._end(uid)
            while coming and coming[0].arrives_at <= now:
                self._queue(coming.popleft())
            while spot_seconds and len(self._unshown[1, True]) + self._shown[1, True] < self._gpus:
                if (length := next(spot_seconds, None)) is None:
                    break
                self._queue(Job(now, 1, length, spot=True))
            self._show_the_oldest()
            self._obey(self.cluster.run_pass())
            if now >= self._warm_up:
                self.played.offered += self._gpus * STEP
                self.played.used += sum(each.total() for each in self._running.values()) * STEP
                self.played.used_by_spot += self._running[True].total() * STEP
        shown = (job for uid, job in self._jobs.items() if uid not in self._started_at)
        for job in (*shown, *(job for queue in self._unshown.values() for job in queue)):
            if not job.spot:
                self.played.waits[job.gpus].append(seconds - job.arrives_at)
                self.played.still_waiting[job.gpus] += 1
        return self.played

    def _queue(self, job: Job) -> None:
        self._unshown[job.gpus, job.spot].append(job)

    def _show_the_oldest(self) -> None:
        firm, spot_work = self._running[False], self._running[True]
        for (gpus, spot), queue in self._unshown.items():
            left = (GPUS_PER_NODE - firm[node] - spot * spot_work[node] for node in self.cluster.nodes)
            could_fit = sum(each // gpus for each in left)
            while queue and self._shown[gpus, spot] < could_fit + self._lookahead * (not spot):
                job = queue.popleft()
                self._jobs[self.cluster.create_pod(gpus, job.arrives_at, spot=spot)] = job
                self._shown[gpus, spot] += 1

    def _obey(self, plan: Plan) -> None:
        now = self.cluster.now
        for pod, pin in plan.pins:
            job = self._jobs[pod.uid]
            self._started_at[pod.uid] = now
            self._shown[job.gpus, job.spot] -= 1
            self._running[job.spot][pin.node] += job.gpus
            self._ending[now + job.seconds].append(pod.uid)
            if not job.spot:
                self.played.waits[job.gpus].append(now - job.arrives_at)
        for pod, grace in plan.reclaim:
            # It takes all of its grace.
            self._ending[now + -(-grace // STEP) * STEP].append(pod.uid)

    def _end(self, uid: str) -> None:
        """A pod that is reclaimed has two ends, and the first counts."""
        if (job := self._jobs.pop(uid, None)) is None:
            return
        now, started_at = self.cluster.now, self._started_at.pop(uid)
        self._running[job.spot][self.cluster.view.pods.rows[uid].node] -= job.gpus
        self.cluster.remove_pod(uid)
        if now < started_at + job.seconds:
            self.played.lost_to_reclaims += job.gpus * max(0, now - max(started_at, self._warm_up))
            # Its controller makes another pod, which starts the work over.
            self._queue(job._replace(arrives_at=now))
