"""Whether the API server reaches gpuplane's webhooks, and which pods get past them."""

import secrets
import time
from collections.abc import Iterable, Sequence

from clusters import kube, matching, webhook_keys
from clusters.kube import Kube, KubeError, resource_of
from clusters.models import Cluster
from clusters.objects import Json
from clusters.objects.facts import Namespace
from clusters.objects.names import LAST_WEBHOOKS
from gpus.admission import aks, enforcement
from gpus.admission.checks.findings import named
from gpus.admission.wsgi import PROBE_ANSWER

PROBE = "gpuplane-probe"
PROBE_SECONDS = 10
_WORKLOADS = {"pods", "virtualmachineinstances", "*", "*/*"}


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


def _sees_new_workloads(webhook: Json) -> bool:
    return any(
        {"CREATE", "*"} & set(rule["operations"]) and _WORKLOADS & set(rule["resources"])
        for rule in webhook.get("rules") or []
    )
