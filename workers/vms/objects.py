"""One VM's objects in its cluster: reading them, making them as they should be, and removing them."""

from collections.abc import Callable

from django.core.exceptions import ValidationError

from clusters import kube, matching, validation
from clusters.kube import Kube
from clusters.kube.adapter import JSON_PATCH
from clusters.models import ServiceType
from clusters.objects import Json, names
from clusters.objects.reading import dig
from clusters.objects.reading.paths import is_terminating
from workers.models import VM
from workers.vms import manifests, status
from workers.vms.manifests import CLAIM, DISK, RESOURCES, SERVICE


class Objects:
    """`before_write` raises if this process should no longer write. Each write is safe to repeat."""

    def __init__(self, vm: VM, api: Kube, before_write: Callable[[], None] = lambda: None) -> None:
        self.vm, self.api, self.namespace, self._before_write = vm, api, vm.namespace.name, before_write
        # By kind. An object that is there under one of its names, and isn't its own, is a stranger's.
        self.own: dict[str, Json] = {}
        self.strangers: list[str] = []
        # Of its VirtualMachine, when that was last as it should be.
        self.generation = vm.applied_generation
        for kind, resource in RESOURCES.items():
            live = self._find(resource, manifests.name_of(vm, kind))
            if live and manifests.belongs_to(vm, live):
                self.own[kind] = live
            elif live:
                self.strangers.append(kind)
        guest = self._find(kube.VMIS, vm.name)
        self.guest = guest if guest and manifests.belongs_to(vm, guest) else None
        self.strangers += [names.VMI] if guest and not (self.guest or self.strangers) else []

    def converge(self, tag: str) -> None:
        vm = self.vm
        self._keep_disk(manifests.disk(vm, tag))
        self._keep(manifests.secret(vm, tag))
        self._keep_service(manifests.service(vm, tag, self._service_type()))
        self._keep_machine(manifests.virtual_machine(vm, tag, runs=vm.should_run and self._may_start()))
        if self.guest and vm.should_run and not status.is_of_this_boot(vm, self.guest):
            self._delete(kube.VMIS, self.guest)

    def stop_if_asked(self) -> None:
        if not self.vm.should_run and self._is_set_to_run():
            self._patch(names.VM, {"spec": {"runStrategy": "Halted"}})

    def remove(self) -> list[str]:
        """Returns the kinds that were still there. Kubernetes keeps the disk's claim until the guest has ended."""
        for kind in reversed(RESOURCES):
            if kind in self.own:
                self._delete(RESOURCES[kind], self.own[kind])
        if self.guest:
            self._delete(kube.VMIS, self.guest)
        return [*self.own, *[names.VMI] * bool(self.guest)] or self._claims_left()

    def address(self) -> tuple[str, int | None]:
        """The host is empty while there is none."""
        service = self.own.get(SERVICE)
        match dig(service, "spec", "type"):
            case ServiceType.LOAD_BALANCER:
                ingress = (dig(service, "status", "loadBalancer", "ingress") or [{}])[0]
                return _if_host(ingress.get("ip") or ingress.get("hostname")), names.SSH_PORT
            case ServiceType.NODE_PORT:
                port = dig(service, "spec", "ports")[0].get("nodePort")
                return self.vm.cluster.ssh_host or self._address_of_node(), port
        return "", None

    def _address_of_node(self) -> str:
        """Any node forwards the port, so a stopped VM keeps the address that it had."""
        if not (name := dig(self.guest, "status", "nodeName")):
            return self.vm.ssh_host if self.vm.ssh_port != names.SSH_PORT else ""
        listed = dig(self.api.find(kube.NODES, name), "status", "addresses") or []
        by_type = {each.get("type"): each.get("address") for each in reversed(listed)}
        return _if_host(by_type.get("ExternalIP") or by_type.get("InternalIP"))

    def _service_type(self) -> str:
        """Once it has an address, a change to its cluster's setting would take that away."""
        if self.vm.ssh_host:
            return ServiceType.LOAD_BALANCER if self.vm.ssh_port == names.SSH_PORT else ServiceType.NODE_PORT
        return self.vm.cluster.ssh_service_type or dig(self.own.get(SERVICE), "spec", "type") or "ClusterIP"

    def _is_set_to_run(self) -> bool:
        return names.VM in self.own and dig(self.own[names.VM], "spec", "runStrategy") != "Halted"

    def _may_start(self) -> bool:
        """A guest would take its GPUs, and then wait for the import."""
        phase = dig(self.own.get(DISK), "status", "phase")
        return self._is_set_to_run() or phase in (status.IMPORTED, *status.AWAITING_A_GUEST)

    def _keep_disk(self, wanted: Json) -> None:
        """CDI lets no DataVolume's spec change. One that holds nothing yet is made again, from a corrected URL."""
        if (live := self.own.get(DISK)) is None:
            self._keep(wanted)
        elif not matching.is_within(wanted["metadata"], live["metadata"]):
            self._patch(DISK, {"metadata": {"labels": wanted["metadata"]["labels"]}})
        elif self._is_disk_empty() and not matching.is_within(
            wanted["spec"]["source"], live["spec"].get("source")
        ):
            self._delete(RESOURCES[DISK], self.own.pop(DISK))

    def _is_disk_empty(self) -> bool:
        return not (self.vm.is_imported or dig(self.own[DISK], "status", "phase") == status.IMPORTED)

    def _keep_service(self, wanted: Json) -> None:
        own = {field: wanted["spec"][field] for field in ("ports", "selector")}
        live = dig(self.own.get(SERVICE), "spec")
        if live and not (matching.is_within(own, live) and live["selector"] == own["selector"]):
            # An apply would add our port beside an edited one of the same name, which is refused.
            self._set(SERVICE, {f"/spec/{field}": value for field, value in own.items()})
        self._keep(wanted)

    def _keep_machine(self, wanted: Json) -> None:
        if (live := self.own.get(names.VM)) and not is_terminating(live):
            self._undo_additions(wanted["spec"]["template"], live)
        self._keep(wanted)
        self.generation = self.own[names.VM]["metadata"]["generation"]

    def _undo_additions(self, template: Json, live: Json) -> None:
        """An apply would leave what someone else has added. Annotations stay, unless they change its GPUs."""
        own, found = template["metadata"], dig(live, "spec", "template", "metadata", "annotations") or {}
        kept = {key: value for key, value in found.items() if key not in (names.SPOT, names.DEVICES)}
        annotations = kept | own["annotations"]
        if live["metadata"]["generation"] == self.generation and found.keys() <= annotations.keys():
            return
        self._set(names.VM, {"/spec/template": template | {"metadata": own | {"annotations": annotations}}})
        was_edited = dig(self.own[names.VM], "spec", "template", "spec") != dig(
            live, "spec", "template", "spec"
        )
        if was_edited and self.guest and dig(self.guest, "status", "phase") != "Running":
            # It may have been made from the edited template, and wait for ever.
            self._delete(kube.VMIS, self.guest)

    def _keep(self, wanted: Json) -> None:
        live = self.own.get(wanted["kind"])
        if not (live and (is_terminating(live) or matching.is_within(wanted, live))):
            self._before_write()
            self.own[wanted["kind"]] = self.api.apply_over(wanted, live)

    def _patch(self, kind: str, patch: Json) -> None:
        meta = self.own[kind]["metadata"]
        self._before_write()
        # A UID can't change, so the patch fails on a successor of the same name.
        patch = patch | {"metadata": patch.get("metadata", {}) | {"uid": meta["uid"]}}
        self.own[kind] = self.api.patch(RESOURCES[kind], meta["name"], self.namespace, patch)

    def _set(self, kind: str, values: Json) -> None:
        """Each path gets exactly its value, without what others have added inside it."""
        meta = self.own[kind]["metadata"]
        steps = [
            {"op": "add", "path": path, "value": value}
            for path, value in (values | {"/metadata/uid": meta["uid"]}).items()
        ]
        self._before_write()
        self.own[kind] = self.api.patch(RESOURCES[kind], meta["name"], self.namespace, steps, JSON_PATCH)

    def _delete(self, resource: kube.Resource, live: Json) -> None:
        if not is_terminating(live):
            self._before_write()
            self.api.delete(resource, live["metadata"]["name"], self.namespace, uid=live["metadata"]["uid"])

    def _claims_left(self) -> list[str]:
        """The claim goes with its DataVolume, a moment later."""
        return [CLAIM] if self.claim_of(self.vm.uids.get(DISK)) else []

    def claim_of(self, disk_uid: str | None) -> str | None:
        """The UID of that DataVolume's claim. One that has no owner is not this VM's."""
        found = self.api.list(
            kube.VOLUME_CLAIMS, self.namespace, fieldSelector=f"metadata.name={self.vm.stem}"
        )
        metas = (claim["metadata"] for claim in found)
        owned = (
            meta for meta in metas for owner in meta.get("ownerReferences", []) if owner["uid"] == disk_uid
        )
        return next((meta["uid"] for meta in owned), None)

    def _find(self, resource: kube.Resource, name: str) -> Json | None:
        try:
            return self.api.find(resource, name, self.namespace)
        except kube.NotFound:
            if self.api.serves(resource):
                raise
            return None


def _if_host(text: str | None) -> str:
    try:
        validation.validate_host(text or "")
    except ValidationError:
        return ""
    return (text or "")[:253]
