"""Checks users' input the way the API server would, so a mistake is refused here and by name."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

from clusters.matching import int64
from clusters.objects import quantities
from clusters.objects.names import PREFERRED, REQUIRED
from core.fields import DNS_LABEL

_SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
_LABEL_VALUE = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_MOST_ATTRIBUTES = 32
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def _require(condition: Any, message: str) -> None:
    if not condition:
        # ValidationError formats a message with % only when it is given params.
        raise ValidationError(message, "invalid")


def _matches(pattern: str, value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _mapping(value: Any, what: str, known: Iterable[str]) -> dict[str, Any]:
    _require(isinstance(value, dict), f"{what} must be an object.")
    for key in value:
        _require(key in known, f"{what} has no field {key!r}. It takes {', '.join(known)}.")
    return dict(value)


def _items(value: Any, what: str) -> list[Any]:
    _require(isinstance(value, list), f"{what} must be a list.")
    return list(value)


def validate_object_name(value: Any) -> None:
    _require(_matches(_SUBDOMAIN, value) and len(value) <= 253, f"{value!r} is not a Kubernetes name.")


def validate_namespaces(value: Any) -> None:
    for name in _items(value, "This"):
        _require(_matches(DNS_LABEL, name), f"{name!r} is not a namespace's name.")


def validate_usernames(value: Any) -> None:
    _require(_items(value, "This"), "Name at least one user.")
    for name in value:
        _require(_matches("[ -~]{1,253}", name), f"{name!r} is not a user's name.")


def validate_https_url(value: str) -> None:
    try:
        url = urlsplit(value)
        is_plain = url.port != 0 and not (url.query or url.fragment or url.username)
    except ValueError:
        is_plain = False
    is_valid = is_plain and url.scheme == "https" and _matches("[-.:a-z0-9]+", url.hostname)
    _require(is_valid, "Give an https:// address with no query or user name.")


def validate_host(value: str) -> None:
    """It goes into a line that people paste into a shell."""
    _require(_matches("[A-Za-z0-9:][-.:A-Za-z0-9]*", value), "Give a host's name or an IP address, alone.")


def validate_label_key(key: Any) -> None:
    is_valid = _matches(f"({_SUBDOMAIN}/)?{_LABEL_VALUE}", key) and len(key.rpartition("/")[0]) <= 253
    _require(is_valid, f"{key!r} is not a label key, such as example.com/model.")


def validate_label_value(value: Any) -> None:
    _require(isinstance(value, str), f"The label value {value!r} must be text. Put it in quotes.")
    _require(
        _matches(f"({_LABEL_VALUE})?", value),
        f"{value!r} is not a label value: use at most 63 letters, digits, '-', '_' and '.', "
        "with a letter or digit at each end.",
    )


def validate_labels(labels: Any) -> None:
    _require(isinstance(labels, dict), "This must be an object of label keys and values.")
    for key, value in labels.items():
        validate_label_key(key)
        validate_label_value(value)


def validate_resource_name(name: str) -> None:
    is_valid = _matches(f"{_SUBDOMAIN}/{_LABEL_VALUE}", name) and "kubernetes.io/" not in name
    _require(is_valid, f"{name!r} is not a device plugin's resource name, such as nvidia.com/gpu.")


def validate_dra(value: Any) -> None:
    source = _mapping(value, "This", ("device_class", "driver", "attributes"))
    for part, longest in (("device_class", 253), ("driver", 63)):
        name = source.get(part, "")
        _require(name, f"Give the {part}, such as gpu.nvidia.com.")
        _require(
            _matches(_SUBDOMAIN, name) and len(name) <= longest, f"{name!r} is not the name of a {part}."
        )
    attributes = source.get("attributes", {})
    _require(isinstance(attributes, dict), "The attributes must be an object of names and values.")
    _require(len(attributes) <= _MOST_ATTRIBUTES, f"A device has at most {_MOST_ATTRIBUTES} attributes.")
    for name, wanted in attributes.items():
        is_valid = _matches(f"({_SUBDOMAIN}/)?[A-Za-z_][A-Za-z0-9_]{{0,31}}", name) and len(name) <= 96
        _require(is_valid, f"{name!r} is not an attribute's name, such as productName.")
        _require(isinstance(wanted, str), f"The value of {name} must be text. Put it in quotes.")
        # It is written into the selectors of claims.
        _require(
            0 < len(wanted) <= 64 and wanted.isprintable() and not set(wanted) & {'"', "\\"},
            f"The value of {name} must be 1 to 64 printable characters, with no double quote or backslash.",
        )


def validate_quantity(value: Any) -> None:
    try:
        amount = quantities.parse(value)
    except ValueError as error:
        raise ValidationError(str(error), "invalid") from None
    _require(amount >= 0, f"{value!r} is negative.")


def validate_tolerations(value: Any) -> None:
    for entry in _items(value, "Tolerations"):
        toleration = _mapping(
            entry, "A toleration", ("key", "operator", "value", "effect", "tolerationSeconds")
        )
        operator, effect = toleration.get("operator", ""), toleration.get("effect", "")
        _require(operator in ("", "Equal", "Exists"), f"The operator {operator!r} must be Equal or Exists.")
        _require(effect in ("", *EFFECTS), f"The effect {effect!r} must be one of {', '.join(EFFECTS)}.")
        if toleration.get("key", "") == "":
            _require(operator == "Exists", "A toleration with no key needs the operator Exists.")
        else:
            validate_label_key(toleration["key"])
        validate_label_value(toleration.get("value", ""))
        _require(operator != "Exists" or not toleration.get("value"), "The operator Exists takes no value.")
        if (seconds := toleration.get("tolerationSeconds")) is not None:
            _require(
                type(seconds) is int and abs(seconds) < 2**63, "tolerationSeconds must be a whole number."
            )
            _require(effect == "NoExecute", "tolerationSeconds needs the effect NoExecute.")


def validate_taints(value: Any) -> None:
    for entry in _items(value, "Taints"):
        taint = _mapping(entry, "A taint", ("key", "value", "effect"))
        validate_label_key(taint.get("key"))
        validate_label_value(taint.get("value", ""))
        _require(taint.get("effect") in EFFECTS, f"A taint's effect must be one of {', '.join(EFFECTS)}.")


def validate_node_affinity(value: Any) -> None:
    affinity = _mapping(value, "Node affinity", (REQUIRED, PREFERRED))
    if REQUIRED in affinity:
        terms = _mapping(affinity[REQUIRED], REQUIRED, ("nodeSelectorTerms",)).get("nodeSelectorTerms")
        _require(_items(terms, "nodeSelectorTerms"), "nodeSelectorTerms needs at least one term.")
        for term in terms or []:
            _validate_term(term)
    for entry in _items(affinity.get(PREFERRED, []), PREFERRED):
        preferred = _mapping(entry, "A preference", ("weight", "preference"))
        weight = preferred.get("weight")
        _require(type(weight) is int and 1 <= weight <= 100, "A preference's weight must be from 1 to 100.")
        _validate_term(preferred.get("preference"))


def _validate_term(value: Any) -> None:
    term = _mapping(value, "A term", ("matchExpressions", "matchFields"))
    for part, entries in term.items():
        for entry in _items(entries, part):
            rule = _mapping(entry, f"An entry of {part}", ("key", "operator", "values"))
            check = _validate_field_rule if part == "matchFields" else _validate_label_rule
            check(rule.get("key"), rule.get("operator"), _items(rule.get("values", []), "values"))


def _validate_field_rule(key: Any, operator: Any, values: list[Any]) -> None:
    _require(key == "metadata.name", "matchFields knows only the key metadata.name.")
    _require(
        operator in ("In", "NotIn") and len(values) == 1, "matchFields takes In or NotIn with one value."
    )
    validate_object_name(values[0])


def _validate_label_rule(key: Any, operator: Any, values: list[Any]) -> None:
    validate_label_key(key)
    for value in values:
        validate_label_value(value)
    if operator in ("In", "NotIn"):
        _require(values, f"{operator} needs at least one value.")
    elif operator in ("Exists", "DoesNotExist"):
        _require(not values, f"{operator} takes no values.")
    else:
        _require(operator in ("Gt", "Lt"), f"{operator!r} is not In, NotIn, Exists, DoesNotExist, Gt or Lt.")
        _require(len(values) == 1 and int64(values[0]) is not None, f"{operator} needs one whole number.")
