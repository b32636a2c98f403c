"""What Discover GPUs finds, from either source."""

import itertools
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from urllib.parse import urlencode

from clusters.objects.facts import Node
from gpus.domain import cards


@dataclass(frozen=True)
class Proposal:
    # As the form for a new class takes them.
    values: dict[str, str]
    nodes: int
    gpus: int

    @property
    def query(self) -> str:
        return urlencode(self.values)

    @property
    def source(self) -> str:
        return (
            self.values.get("resource_name")
            or f"DeviceClass {json.loads(self.values['dra'])['device_class']}"
        )


@dataclass(frozen=True)
class Findings:
    # Each of these can be created as it stands, in any order.
    proposals: list[Proposal] = field(default_factory=list)
    # By resource or driver, why some or all of it has no proposal.
    others: list[tuple[str, str]] = field(default_factory=list)


def described(
    domain: str, card: str, profile: str, fraction: Fraction, nodes: Iterable[Node], taken: Collection[str]
) -> dict[str, str]:
    """The values that don't depend on the source. `domain` is a resource's, or a driver's name."""
    vendor = domain.split(".")[-2] if "." in domain else domain
    model = re.sub(rf"^{re.escape(vendor)}[-_ ]", "", card, flags=re.IGNORECASE)
    words = f"{vendor if model == 'gpu' else ''} {model} {profile}"
    stem = re.sub("[^a-z0-9]+", "-", words.lower())[:58].strip("-") or "gpu"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    # For the taints that keep other pods off GPU nodes. Any other taint may mean that a node is reserved.
    keys = {key for node in nodes for taint in node.taints if (key := taint.get("key", "")).endswith("/gpu")}
    return {
        "name": next(name for name in names if name not in taken),
        "vendor": vendor,
        "model": model,
        "profile": profile,
        "gpu_fraction": cards.written(cards.as_stored(fraction)) if fraction != 1 else "",
        "tolerations": json.dumps([{"key": key, "operator": "Exists"} for key in sorted(keys)])
        if keys
        else "",
    }
