"""Where the passes and admission of a `World` send their requests. It stands in for an API server.

It answers reads from the world's objects, and only notes the writes: as with a slow watcher, the mirror
shows nothing of them until the test says so. What Kubernetes makes of them is for the live tests.
"""

from clusters import kube
from clusters.kube import resources
from clusters.kube.errors import NoSuchObject

RESOURCES = {
    "VirtualMachineInstancetype": kube.INSTANCETYPES,
    "VirtualMachineClusterInstancetype": kube.CLUSTER_INSTANCETYPES,
    "Pod": kube.PODS,
    "ResourceClaim": resources.RESOURCE_CLAIMS,
    "ResourceClaimTemplate": resources.CLAIM_TEMPLATES,
    "VirtualMachineInstance": kube.VMIS,
    "VirtualMachine": kube.VMS,
}


class WorldApi(kube.Kube):
    def __init__(self, objects):
        self._objects = objects
        self._created = {}
        # By UID, the node that each pod was pinned to.
        self.pins = {}
        # By name, the node that gpuplane itself bound each pod to.
        self.bindings = {}
        self.patches = {}
        # By name, the last patch to each ResourceClaim, or the claim that gpuplane made.
        self.claim_writes = {}
        self.may_bind = True
        # By name, the grace that each pod was deleted with.
        self.stops = {}
        # Each Event's object, reason and message.
        self.events = []

    def request(self, method, path, body=None, **options):
        if method == "GET":
            return self._read(path)
        if path.endswith("/selfsubjectaccessreviews"):
            return {"status": {"allowed": self.may_bind}}
        if path.endswith("/binding"):
            self.bindings[body["metadata"]["name"]] = body["target"]["name"]
            return {}
        if "/resourceclaims" in path:
            self.claim_writes[body["metadata"].get("name") or path.rpartition("/")[2]] = body
            return {}
        if path.endswith("/events"):
            self.events.append((body["involvedObject"]["name"], body["reason"], body["message"]))
        if method == "POST":
            path = f"{path}/{body['metadata']['name']}"
        if method in ("POST", "PUT"):
            self._created[path] = body | {
                "metadata": {"uid": path} | body["metadata"] | {"resourceVersion": "1"}
            }
            return self._created[path]
        if method == "DELETE":
            self._created.pop(path, None)
            if body and "gracePeriodSeconds" in body:
                self.stops[path.rpartition("/")[2]] = body["gracePeriodSeconds"]
        elif affinity := self._note(body).get("affinity"):
            (required,) = affinity["nodeAffinity"].values()
            (self.pins[body["metadata"]["uid"]],) = required["nodeSelectorTerms"][0]["matchFields"][-1][
                "values"
            ]
        return body

    def _read(self, path):
        for obj in self._objects.values():
            meta, resource = obj["metadata"], RESOURCES.get(obj["kind"])
            if resource and resource.path(meta["name"], meta.get("namespace", "")) == path:
                return obj | {"metadata": meta | {"resourceVersion": "1"}}
        if path not in self._created:
            raise NoSuchObject(f"{path} not found", 404)
        return self._created[path]

    def _note(self, patch):
        if "metadata" in patch:
            self.patches[patch["metadata"]["uid"]] = patch["spec"]
        return patch["spec"]

    def with_its_pin(self, pod):
        """Changes the pod as the patch that pinned it would have."""
        pod["spec"] |= self.patches[pod["metadata"]["uid"]] | {"schedulingGates": []}
        return pod
