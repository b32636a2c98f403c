"""The API server gives no sign that it has loaded a webhook, so whoever needs one asks with a dry run."""

from controlplane.sandbox.kube import Json, Kube, KubeError


def is_guarded(kube: Kube, pod: Json) -> bool:
    """Whether admission would take this for a GPU pod. It refuses those that name their node."""
    try:
        kube.create(pod | {"spec": pod["spec"] | {"nodeName": "any"}}, dryRun="All")
    except KubeError as error:
        return "can't set nodeName" in str(error)
    return False
