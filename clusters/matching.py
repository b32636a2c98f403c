"""Selectors, affinity terms and tolerations, judged as kube-scheduler judges them.

They stay in Kubernetes' own JSON: users paste them from manifests, and a pin writes them back.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clusters.objects import Json

Labels = Mapping[str, str]


def int64(text: Any) -> int | None:
    """Go's ParseInt. Python's `int` also takes spaces, underscores and other scripts' digits."""
    match = re.fullmatch(r"([+-]?)0*([0-9]{1,19})", text) if isinstance(text, str) else None
    if match is None:
        return None
    number = int(match[1] + match[2])
    return number if -(2**63) <= number < 2**63 else None


def has_labels(labels: Labels, wanted: Labels) -> bool:
    return wanted.items() <= labels.items()


def can_overlap(one: Labels, other: Labels) -> bool:
    """Whether some node could match both selectors."""
    return all(other.get(key, value) == value for key, value in one.items())


def meets(labels: Labels, rule: Json) -> bool:
    """One entry of `matchExpressions`. A malformed one matches nothing."""
    operator, values = rule.get("operator"), rule.get("values") or []
    actual = labels.get(rule.get("key", ""))
    if operator in ("In", "NotIn"):
        return bool(values) and (actual in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return not values and (actual is not None) == (operator == "Exists")
    if operator in ("Gt", "Lt") and len(values) == 1:
        number, threshold = int64(actual), int64(values[0])
        if number is not None and threshold is not None:
            return number > threshold if operator == "Gt" else number < threshold
    return False


def matches_terms(name: str, labels: Labels, terms: Sequence[Json] | None) -> bool:
    """Required node affinity. None matches every node; no terms, or an empty term, match none."""
    return terms is None or any(_matches_term(name, labels, term) for term in terms)


def _matches_term(name: str, labels: Labels, term: Json) -> bool:
    expressions, fields = term.get("matchExpressions") or [], term.get("matchFields") or []
    return (
        bool(expressions or fields)
        and all(meets(labels, rule) for rule in expressions)
        and all(_meets_field(name, rule) for rule in fields)
    )


def _meets_field(name: str, rule: Json) -> bool:
    is_well_formed = rule.get("operator") in ("In", "NotIn") and len(rule.get("values") or []) == 1
    return is_well_formed and meets({"metadata.name": name}, rule)


def selects(selector: Json | None, labels: Labels) -> bool:
    """A label selector. None selects nothing and an empty one everything."""
    return (
        selector is not None
        and has_labels(labels, selector.get("matchLabels") or {})
        and all(meets(labels, rule) for rule in selector.get("matchExpressions") or [])
    )


def one_needed_by(selector: Json | None) -> list[tuple[str, str]]:
    """Labels with one key, of which the label selector selects nothing that has none. Empty if it names none."""
    for label in ((selector or {}).get("matchLabels") or {}).items():
        return [label]
    for rule in (selector or {}).get("matchExpressions") or []:
        if rule.get("operator") == "In":
            return [(rule.get("key", ""), value) for value in rule.get("values") or []]
    return []


def names_namespaces(term: Json) -> bool:
    """A pod affinity term that doesn't is for its own pod's namespace."""
    return bool(term.get("namespaces")) or term.get("namespaceSelector") is not None


def tolerates(tolerations: Sequence[Json], taints: Iterable[Json]) -> bool:
    return all(
        any(_tolerates(toleration, taint) for toleration in tolerations)
        for taint in taints
        if taint.get("effect") in ("NoSchedule", "NoExecute")
    )


def soft_taints(tolerations: Sequence[Json], taints: Iterable[Json]) -> int:
    """How many PreferNoSchedule taints aren't tolerated."""
    return sum(
        not any(_tolerates(toleration, taint) for toleration in tolerations)
        for taint in taints
        if taint.get("effect") == "PreferNoSchedule"
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(part) and toleration[part] != taint.get(part) for part in ("key", "effect")):
        return False
    operator = toleration.get("operator") or "Equal"
    is_same_value = (toleration.get("value") or "") == (taint.get("value") or "")
    return operator == "Exists" or (operator == "Equal" and is_same_value)


def ports_clash(one: tuple[str, str, int], other: tuple[str, str, int]) -> bool:
    """Host ports, as (address, protocol, port). No address means every address."""
    return one[1:] == other[1:] and (one[0] == other[0] or "" in (one[0], other[0]))


def pinned(terms: Sequence[Json] | None, node: str) -> list[Json]:
    """The terms narrowed to one node, which is the only change a gated pod's affinity allows."""
    pin = {"key": "metadata.name", "operator": "In", "values": [node]}
    return [term | {"matchFields": [*(term.get("matchFields") or []), pin]} for term in terms or [{}]]


def is_within(wanted: Any, live: Any) -> bool:
    """Whether an object has all that a manifest says. It may have more fields, but no more items in a list."""
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            is_within(value, live.get(key)) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(live, list) and len(wanted) == len(live) and all(map(is_within, wanted, live))
    return bool(wanted == live)
