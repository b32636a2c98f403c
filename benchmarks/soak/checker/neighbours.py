"""Promise 10. The bystander shares a node with the hostile tenant, whose quota always leaves room there."""

from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.terms import BYSTANDER


def the_bystander_starts(history: History) -> Iterator[Violation]:
    for pod in history.sample.throughout:
        if pod.namespace == BYSTANDER and pod.gated and not pod.is_ending:
            yield Violation(10, f"{pod} is kept at the gate, pass after pass, though there is room for it.")


def passes_go_on(history: History) -> Iterator[Violation]:
    yield Violation(10, f"No pass has succeeded since {history.sample.passed_at:.0f} (Unix time).")
