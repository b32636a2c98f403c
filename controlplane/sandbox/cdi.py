"""A stand-in for CDI. It makes each DataVolume's claim and reports an import, and fetches nothing.

Words in a source's URL steer it. For a storage class that doesn't exist, it also stands in for a provisioner.
"""

import sys
import time
from pathlib import Path
from typing import NoReturn

from controlplane.sandbox import manifests
from controlplane.sandbox.controller import Controller, is_ending, key_of
from controlplane.sandbox.kube import Json, Kube
from controlplane.sandbox.kubevirt.rendering import owned_by
from controlplane.sandbox.kubevirt.statuses import condition

# By a word in the URL, why the importer fails. With STALLED it never ends.
FAILURES = {
    "missing": "Unable to connect to http data source: expected status code 200, got 404. Status: 404 Not Found",
    "corrupt": "Unable to process data: Invalid format for image",
}
STALLED = "stalled"
IMPORT_SECONDS = 1.0
OWN_CLASS = "cdi-stand-in"


class CDI:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.controller = Controller(kube, self.reconcile)
        # By a DataVolume's UID, when its import began.
        self.imports: dict[str, float] = {}

    def run(self) -> NoReturn:
        for kind in ("DataVolume", "PersistentVolumeClaim"):
            self.controller.follow(kind, lambda known: self.controller.look_at(key_of(known)))
        self.controller.run()

    def reconcile(self, namespace: str, name: str) -> None:
        disk = self.kube.get("DataVolume", name, namespace)
        if not disk or is_ending(disk):
            self.delete_volumes(namespace, name)
        elif disk.get("status", {}).get("phase") != "Succeeded" or self.has_lost_its_claim(disk):
            if (status := self.status_of(disk)) != disk.get("status"):
                self.kube.replace(disk | {"status": status}, "status")
            self.controller.look_again((namespace, name), 0.3)

    def has_lost_its_claim(self, disk: Json) -> bool:
        """It is then imported again."""
        namespace, name = key_of(disk)
        if self.kube.get("PersistentVolumeClaim", name, namespace):
            return False
        self.imports.pop(disk["metadata"]["uid"], None)
        self.delete_volumes(namespace, name)
        return True

    def status_of(self, disk: Json) -> Json:
        claim = self.claim_of(disk)
        if claim["metadata"].get("ownerReferences") != owned_by(disk):
            return {"phase": "Pending"}
        if claim["status"]["phase"] != "Bound":
            storage_class = self.kube.get("StorageClass", claim["spec"]["storageClassName"])
            if not storage_class:
                self.provision(claim)
            is_late = storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"
            return {"phase": "WaitForFirstConsumer" if is_late else "Pending"}
        url = "".join(each.get("url", "") for each in disk["spec"].get("source", {}).values())
        importing = {"phase": "ImportInProgress", "progress": "N/A"}
        if failure := next((message for word, message in FAILURES.items() if word in url), ""):
            return importing | {"conditions": [condition("Running", False, "Error", failure)]}
        began = self.imports.setdefault(disk["metadata"]["uid"], time.monotonic())
        if STALLED in url or time.monotonic() - began < IMPORT_SECONDS:
            return importing | {"progress": "50.00%", "conditions": [condition("Running", True)]}
        return {"phase": "Succeeded", "progress": "100.0%", "conditions": [condition("Ready", True)]}

    def claim_of(self, disk: Json) -> Json:
        (namespace, name), storage = key_of(disk), disk["spec"].get("storage") or disk["spec"].get("pvc", {})
        claim = manifests.claim(name, namespace, OWN_CLASS, **storage)
        claim["metadata"]["ownerReferences"] = owned_by(disk)
        return self.kube.refresh(claim) or self.kube.create(claim)

    def provision(self, claim: Json) -> None:
        """A volume that every node reaches."""
        (namespace, name), uid = key_of(claim), claim["metadata"]["uid"]
        spec = {
            "capacity": claim["spec"]["resources"]["requests"],
            "accessModes": claim["spec"]["accessModes"],
            "storageClassName": claim["spec"]["storageClassName"],
            "hostPath": {"path": f"/stand-in/{uid}"},
            "claimRef": {"namespace": namespace, "name": name, "uid": uid},
        }
        labels = {OWN_CLASS: namespace}
        self.kube.apply(
            manifests.manifest("v1", "PersistentVolume", f"pvc-{uid}", metadata={"labels": labels}, spec=spec)
        )

    def delete_volumes(self, namespace: str, name: str) -> None:
        """Kubernetes keeps each until its claim has gone."""
        for volume in self.kube.list("PersistentVolume", labels=f"{OWN_CLASS}={namespace}"):
            if volume["spec"]["claimRef"]["name"] == name:
                self.kube.delete(volume)


if __name__ == "__main__":
    CDI(Kube(Path(sys.argv[1]))).run()
