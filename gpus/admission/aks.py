"""Living with AKS, whose admissions enforcer narrows the namespace selector of every webhook."""

from clusters.objects import Json
from clusters.objects.reading import dig

# It asks the enforcer to leave a configuration alone. Ours skip the exempt namespaces by themselves.
OPT_OUT = {"admissions.enforcer/disabled": "true"}
# Exactly what the enforcer adds, now or in earlier versions. Anything else that narrows a webhook is undone.
ADDITIONS = (
    {"key": "control-plane", "operator": "DoesNotExist"},
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
)


def additions_to(webhook: Json | None) -> list[Json]:
    return [each for each in _expressions(webhook) if each in ADDITIONS]


def with_additions(wanted: Json, live: Json | None) -> Json:
    """The configuration to write, with what AKS has added to the live one and would only add again."""
    by_name = {webhook["name"]: webhook for webhook in dig(live, "webhooks") or []}
    return wanted | {"webhooks": [_keeping(each, by_name.get(each["name"])) for each in wanted["webhooks"]]}


def _keeping(wanted: Json, live: Json | None) -> Json:
    ours, found = _expressions(wanted), _expressions(live)
    is_intact = [each for each in found if each not in ADDITIONS] == ours
    # Even another order would be a write.
    return wanted | {
        "namespaceSelector": {"matchExpressions": found if is_intact else ours + additions_to(live)}
    }


def _expressions(webhook: Json | None) -> list[Json]:
    return dig(webhook, "namespaceSelector", "matchExpressions") or []
