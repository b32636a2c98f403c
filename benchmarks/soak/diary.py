"""What the tenants did and were told. The checker needs it to tell a tenant's doing from gpuplane's."""

import time
from collections import Counter
from dataclasses import dataclass, field

# Every held device's name starts with this, and no workload's does.
HOLD = "hold-"


@dataclass
class Diary:
    # By (tenant, name): when the API accepted each order that its tenant hasn't tried to release.
    orders: dict[tuple[str, str], float] = field(default_factory=dict)
    # By (namespace, name): when its tenant last tried to stop or shrink a workload.
    stops: dict[tuple[str, str], float] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    # What didn't work while gpuplane was down, though it should have.
    held_up: list[str] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)

    def stopping(self, namespace: str, name: str) -> None:
        self.stops[namespace, name] = time.time()
