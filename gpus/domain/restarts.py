"""What follows when a workload is stopped. gpuplane deletes pods, and never edits what a tenant has made."""

from clusters.objects import names

OF_A_MANAGED_VM = (
    "The VM stays stopped until it is started again. Its disk stays, and so does any hold, billed."
)
_TO_PREVENT_IT = "To prevent that, suspend its tenant first."


def after_a_stop(kind: str, controller: str, *, is_of_a_pool: bool = False) -> str:
    """`controller` is the kind of the object that owns it, if one does."""
    if kind == names.VM:
        again = "KubeVirt starts the VM again if its runStrategy is Always or RerunOnFailure."
    elif is_of_a_pool:
        again = "Its worker pool makes another pod."
    elif controller == "Job":
        again = "Its Job counts a failure, and makes another pod unless that passes its backoffLimit."
    elif controller:
        again = f"Its {controller} will probably make another."
    else:
        return "Nothing controls it, so nothing starts it again."
    return f"{again} {_TO_PREVENT_IT}"
