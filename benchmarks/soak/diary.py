"""What the tenants did and were told. The checker needs it to tell a tenant's doing from gpuplane's."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

HOLD = "hold-"


class Endpoint(NamedTuple):
    secret: str
    created_at: float
    # Empty means all.
    reasons: tuple[str, ...] = ()


class Post(NamedTuple):
    """A request to a webhook's endpoint."""

    owner: str
    headers: dict[str, str]
    body: bytes
    is_accepted: bool


@dataclass
class Diary:
    # By (tenant, name): when the API accepted each order that its tenant hasn't tried to release.
    orders: dict[tuple[str, str], float] = field(default_factory=dict)
    # By (namespace, name): when its tenant last tried to stop or shrink a workload.
    stops: dict[tuple[str, str], float] = field(default_factory=dict)
    # By (namespace, group): the members that its tenant has tried to create.
    members: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    # By node: when the soak last cordoned it or made it unwell. No sample may have shown that.
    troubles: dict[str, float] = field(default_factory=dict)
    # The incidents of which the hoster was told that nothing is left to credit.
    wholly_credited: set[str] = field(default_factory=set)
    # By their owners.
    endpoints: dict[str, Endpoint] = field(default_factory=dict)
    posts: list[Post] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    # What didn't work while gpuplane was down, though it should have.
    held_up: list[str] = field(default_factory=list)
    # From when, until when and by how many seconds some of gpuplane's clocks were wrong.
    wrong_clocks: list[tuple[float, float, float]] = field(default_factory=list)
    # From when until when the network held back the API server's answers, which it then delivered.
    stalls: list[tuple[float, float]] = field(default_factory=list)
    # Whether the network between gpuplane and the API server is cut just now.
    is_cut_off: bool = False
    # When a cut, or a restart of the API server, was last over.
    reconnected_at: float = 0
    outcomes: Counter[str] = field(default_factory=Counter)

    def stopping(self, namespace: str, name: str) -> None:
        self.stops[namespace, name] = time.time()

    def troubling(self, node: str) -> None:
        self.troubles[node] = time.time()

    def clock_error(self, at: float) -> float:
        """How far off a time near `at` may be, because a wrong clock gave it."""
        near = (by for since, until, by in self.wrong_clocks if since - by <= at <= until + by)
        return max(near, default=0)
