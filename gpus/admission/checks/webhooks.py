"""Whether gpuplane's webhooks are there, whether the API server reaches them, and which pods get past them."""

import secrets
import time
from collections.abc import Iterable, Sequence

from clusters import kube, matching, webhook_keys
from clusters.kube import Forbidden, Kube, KubeError, resource_of
from clusters.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from clusters.models import Cluster, PassState
from clusters.objects import Json
from clusters.objects.facts import Namespace
from clusters.objects.names import LAST_WEBHOOKS
from clusters.objects.reading import dig
from gpus.admission import aks, enforcement
from gpus.admission.checks.findings import Finding, named
from gpus.admission.wsgi import PROBE_ANSWER

PROBE = "gpuplane-probe"
PROBE_SECONDS = 10
_WORKLOADS = {"pods", "virtualmachineinstances", "*", "*/*"}
_GATES_PODS = "pods.gpuplane.io"


def unreachable(cluster: Cluster, api: Kube) -> str:
    """Installs, for a moment, a webhook that matches only our own dry run."""
    labels = {"gpuplane.io/probe": secrets.token_hex(8)}
    matched = enforcement.rule(["CREATE"], "", "namespaces")
    hook = enforcement.webhook(cluster, "probe", matched, objectSelector={"matchLabels": labels})
    configuration = enforcement.configuration("Validating", PROBE, hook)
    api.put(configuration)
    try:
        deadline = time.monotonic() + PROBE_SECONDS
        while time.monotonic() < deadline:
            api.create(
                kube.NAMESPACES, {"metadata": {"generateName": f"{PROBE}-", "labels": labels}}, dryRun="All"
            )
            time.sleep(0.2)
        return "The API server didn't call a new webhook. Is its ValidatingAdmissionWebhook plugin on?"
    except KubeError as error:
        if PROBE_ANSWER in str(error):
            return ""
        cause = webhook_keys.hidden_in(str(error))
        return (
            f"The API server can't reach {cluster.webhook_url}: {cause}. Start `gpuplane serve`, and set "
            "GPUPLANE_ADMISSION_URL or the cluster's admission_url to an address that the API server can reach."
        )
    finally:
        api.delete(resource_of(configuration), PROBE)


def absence(cluster: Cluster, api: Kube) -> Finding | None:
    """Nothing if the webhooks are in the cluster, or shouldn't be."""
    if not cluster.is_enforced:
        return None
    # A pass records this after it has written them, so it is read before they are.
    if not PassState.objects.get(cluster=cluster).is_enforcing:
        waiting = (
            "No pass has installed gpuplane's webhooks yet. The next one does, if the placement worker runs."
        )
        return Finding("note", "webhook", waiting)
    try:
        gone = _missing_configurations(api)
    except Forbidden:
        return Finding(
            "note", "webhook", f"gpuplane may not read {LAST_WEBHOOKS}, so it can't see its webhooks."
        )
    if not gone:
        return None
    return Finding(
        "error",
        "webhook",
        f"gpuplane's webhooks are missing: those of {' and '.join(gone)}. Without the mutating ones, its policy "
        "refuses new GPU pods. The next full pass puts them back, if the placement worker runs.",
    )


def running_later(configurations: Iterable[Json]) -> str:
    found = named(
        name
        for each in configurations
        if (name := each["metadata"]["name"]) > LAST_WEBHOOKS
        if any(map(_sees_new_workloads, each.get("webhooks") or []))
    )
    return found and (
        f"The mutating webhooks of {found} run after {LAST_WEBHOOKS}, so a pod that gets its GPUs from them is "
        "refused. If they add GPUs, give each a name that sorts before that one."
    )


def skipped_by_aks(webhooks: Sequence[Json], tenants_namespaces: Iterable[Namespace]) -> str:
    selector = {"matchExpressions": [each for webhook in webhooks for each in aks.additions_to(webhook)]}
    found = named(each.name for each in tenants_namespaces if not matching.selects(selector, each.labels))
    return found and (
        f"The selectors that AKS adds keep gpuplane's webhooks from {found}, so GPU pods are refused there. Take "
        f"the labels {named(each['key'] for each in selector['matchExpressions'])} off each."
    )


def _missing_configurations(api: Kube) -> list[str]:
    """The owner is read first: it gives up the webhooks for new workloads only after the last one has them."""
    gone = []
    owner = api.find(MUTATING_WEBHOOKS, enforcement.NAME)
    if not owner:
        gone.append(f"the mutating configuration {enforcement.NAME}")
    elif not (_gates_pods(owner) or _gates_pods(api.find(MUTATING_WEBHOOKS, LAST_WEBHOOKS))):
        gone.append(f"the mutating configuration {LAST_WEBHOOKS}")
    if not api.find(VALIDATING_WEBHOOKS, enforcement.NAME):
        gone.append(f"the validating configuration {enforcement.NAME}")
    return gone


def _gates_pods(configuration: Json | None) -> bool:
    return any(webhook["name"] == _GATES_PODS for webhook in dig(configuration, "webhooks") or [])


def _sees_new_workloads(webhook: Json) -> bool:
    return any(
        {"CREATE", "*"} & set(rule["operations"]) and _WORKLOADS & set(rule["resources"])
        for rule in webhook.get("rules") or []
    )
