"""What part of a card one unit is, going by NVIDIA's MIG profiles and the labels of its feature discovery."""

import re
from fractions import Fraction

from clusters.objects.facts import Node
from gpus.domain.cards import MOST_PARTS

# As 3g.40gb, or 1c.3g.40gb for one compute instance of that.
_PROFILE = re.compile(r"(?:(?P<compute>[1-7])c\.)?(?P<slices>[1-7])g\.[0-9]+gb")
# Every other card has seven.
_COMPUTE_SLICES = ((re.compile(r"\bA30\b|PRO.6000"), 4), (re.compile(r"PRO.(5000|4500)"), 2))
_SHARED = ".shared"


def of_profile(profile: str, product: str) -> Fraction:
    """Its share of the card's compute slices. `profile` is any text that has one in it, and without one it is 1."""
    if (match := _PROFILE.search(profile)) is None:
        return Fraction(1)
    whole = next((count for card, count in _COMPUTE_SLICES if card.search(product)), 7)
    return min(Fraction(int(match["compute"] or match["slices"]), whole), Fraction(1))


def of_resource(resource: str, product: str, node: Node) -> Fraction:
    """Under MIG's single strategy, the profile is in the product's name."""
    replicas = int(next(iter(time_slicing(resource, node).values()), 1))
    return max(of_profile(f"{resource} {product}", product) / replicas, Fraction(1, MOST_PARTS))


def time_slicing(resource: str, node: Node) -> dict[str, str]:
    """The label that says into how many units each card of this resource is cut, if it is cut."""
    label = f"{resource.removesuffix(_SHARED)}.replicas"
    is_cut = re.fullmatch("[2-9]|[1-9][0-9]{1,5}", node.labels.get(label, ""))
    # Beside a renamed resource, the plain name has the cards that were left whole.
    return {label: node.labels[label]} if is_cut and not node.allocatable.get(resource + _SHARED) else {}
