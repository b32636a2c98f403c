"""What the checker remembers from one sample to the next."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from benchmarks.soak.checker.reading import Pod, Sample
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.diary import Diary

# How long after its cause gpuplane may act, when it was down in between.
REACTION_SECONDS = 45
# A sample speaks for this long at most. While a server restarts, there are none.
LONGEST_STEP = 2


class History:
    sample: Sample
    # The sample before it. At first, the same one.
    last: Sample

    def __init__(self, diary: Diary) -> None:
        self.diary = diary
        # How many samples have shown a newer successful pass, and for how long there have been samples.
        self.passes, self.seconds = 0, 0.0
        # By node: when it was last seen missing, unwell or replaced.
        self._troubled_at: dict[str, float] = {}
        # By tenant: when a budget that stops work was last spent.
        self._recalled_at: dict[str, float] = {}

    def add(self, sample: Sample) -> None:
        self.last, self.sample = getattr(self, "sample", sample), sample
        self.passes += sample.passed_at != self.last.passed_at
        # Samples go on through a cut, but gpuplane can't start or stop anything.
        if not self.diary.is_cut_off:
            self.seconds += min(sample.after.at - self.last.after.at, LONGEST_STEP)
        for earlier, later in ((self.last.after, sample.before), (sample.before, sample.after)):
            for name in earlier.nodes.keys() | later.nodes.keys():
                if not later.is_healthy(name) or earlier.nodes.get(name) != later.nodes[name]:
                    self._troubled_at[name] = later.at
        for budget in sample.ledger["budgets"]:
            if budget["action"] == "stop" and budget["exceeded_at"]:
                self._recalled_at[budget["tenant"]] = budget["exceeded_at"]

    def was_troubled(self, node: str) -> bool:
        at = max(self._troubled_at.get(node, 0), self.diary.troubles.get(node, 0))
        return at > self.last.before.at - REACTION_SECONDS

    def was_stopped_by_its_tenant(self, pod: Pod) -> bool:
        stopped_at = self.diary.stops.get((pod.namespace, pod.vm or pod.app or pod.name), 0)
        return stopped_at > pod.created_at - REACTION_SECONDS

    def was_recalled(self, tenant: str, since: float) -> bool:
        return self._recalled_at.get(tenant, 0) > since - REACTION_SECONDS


Rule = Callable[[History], Iterable[Violation]]


@dataclass
class Lasting:
    """A rule for what takes gpuplane a moment: a complaint counts once it has stood for these passes and seconds.

    Passes stop when a fault stops gpuplane, and slow down with the machine, so they are the fairer clock.
    """

    rule: Rule
    passes: int = 8
    seconds: float = 15

    def __post_init__(self) -> None:
        self._since: dict[Violation, tuple[int, float]] = {}

    def __call__(self, history: History) -> Iterator[Violation]:
        now = history.passes, history.seconds
        self._since = {complaint: self._since.get(complaint, now) for complaint in self.rule(history)}
        for complaint, (passes, seconds) in self._since.items():
            if history.passes - passes >= self.passes and history.seconds - seconds >= self.seconds:
                yield complaint


def after_a_grace(rule: Rule, seconds: float) -> Rule:
    """A grace starts with a pass that sees the cause, and takes another to end, so the three waits are in a row."""
    seen = Lasting(rule, passes=2, seconds=0)
    return Lasting(Lasting(seen, passes=0, seconds=seconds), passes=2, seconds=0)
