"""How long the watcher gathers events before it writes them and asks for a pass."""

from clusters.objects import names
from clusters.objects.facts import Facts, Pod

SHORTEST_SECONDS = 0.005
LONGEST_SECONDS = 1
SECONDS_PER_POD = 0.15
# A pod that is at the gate for longer waits for something else than its turn.
NEW_FOR_SECONDS = 2


class Pace:
    """A pass costs about the same for one pod as for thirty.

    So a lone pod is reported at once, and the more new pods queue at the gate, the more are reported together.
    """

    def __init__(self) -> None:
        self._arrivals: dict[str, float] = {}
        self._reported_at = 0.0

    def see(self, seen: Facts, now: float) -> None:
        self._reported_at = now
        if isinstance(seen, Pod) and seen.is_live and names.GATE in seen.gates:
            self._arrivals.setdefault(seen.uid, now)
        else:
            self._arrivals.pop(seen.uid, None)

    def seconds_to_gather(self, now: float) -> float:
        self._arrivals = {uid: at for uid, at in self._arrivals.items() if now - at < NEW_FOR_SECONDS}
        behind_the_first = max(0, len(self._arrivals) - 1)
        between_reports = min(LONGEST_SECONDS, SHORTEST_SECONDS + SECONDS_PER_POD * behind_the_first)
        return max(SHORTEST_SECONDS, between_reports - (now - self._reported_at))
