"""What `gpuplane cluster check` says of DRA. Each check returns its problem, or nothing."""

from collections import Counter
from collections.abc import Iterable

from clusters.kube import Kube, NotFound, Resource
from clusters.objects.facts.devices import DRIVER, ResourceSlice
from core.wording import counted
from gpus.admission.checks.findings import named
from gpus.domain.dra import unsold
from gpus.domain.dra.translation import Translator
from gpus.domain.uncovered import uncovered_resources


class DraCheck:
    def __init__(self, translator: Translator, slices: Iterable[ResourceSlice], *, has_v1: bool) -> None:
        self.translator, self.catalogue, self.has_v1 = translator, translator.catalogue, has_v1
        self.slices = [each for each in slices if not unsold.is_for_other_devices(each.driver)]

    def uncovered(self) -> str:
        found = [
            (each.device.attributes[DRIVER], node.name) for node, each in unsold.devices(self.translator)
        ]
        said = [
            f"No class covers {counted(count, 'device')} of the DRA driver {driver}, on "
            f"{named(node for each, node in found if each == driver)}. Discover GPUs proposes one, or says why not."
            for driver, count in sorted(Counter(driver for driver, _ in found).items())
        ]
        if shared := named(each.driver for each in self.slices if not each.node):
            said.append(f"{shared} has devices that are not of one node, and gpuplane can't sell those.")
        if not self.has_v1 and (drivers := named(each.driver for each in self.slices)):
            said.append(
                f"To sell the devices of {drivers}, gpuplane needs the DRA API of Kubernetes 1.34 or later."
            )
        return " ".join(said)

    def offered_twice(self) -> str:
        offers, nodes = self.catalogue.offers, self.translator.nodes.values()
        plugins = [offer for offer in offers.all if not offer.dra]
        with_a_plugin = {node.name for node in nodes if any(offer.is_served_by(node) for offer in plugins)}
        with_a_plugin |= {
            node.name for having in uncovered_resources(nodes, offers).values() for node in having
        }
        both = [each for each in self.slices if each.node in with_a_plugin]
        if not both:
            return ""
        return (
            f"The DRA driver {named(each.driver for each in both)} and a device plugin both offer devices on "
            f"{named(each.node for each in both)}. If those are the same cards, each can be given twice: "
            "turn one of the two off there."
        )

    def stranded(self) -> str:
        claims = named(self.translator.stranded)
        return claims and (
            f"The claims {claims} have GPUs and no pod, so nobody can use those. If that lasts, clear each one's "
            "status.allocation and status.reservedFor."
        )

    def device_classes(self) -> str:
        catalogue, said = self.catalogue, []
        publishing = {each.driver for each in self.slices}
        for offer, source in catalogue.offers.from_dra.items():
            device_class = catalogue.device_classes.get(source.device_class)
            if device_class is None and source.driver in publishing:
                said.append(
                    f"{offer.name} needs the DeviceClass {source.device_class}, and gpuplane sees none."
                )
            elif device_class and device_class.selection.get(DRIVER, source.driver) != source.driver:
                said.append(
                    f"{offer.name} names the driver {source.driver}, which {device_class.name} doesn't select."
                )
            elif device_class and not device_class.is_understood:
                said.append(
                    f"gpuplane can't read all the selectors of {device_class.name}, so the attributes of {offer.name} "
                    "must rule out every device that those do."
                )
        sold = {source.device_class for source in catalogue.offers.from_dra.values()}
        vague = (each.name for each in catalogue.device_classes.values() if DRIVER not in each.selection)
        if catalogue.drivers and (names := named(set(vague) - sold)):
            said.append(
                f"Claims of {names} are refused, since they could get GPUs that are sold. If they are for other "
                "devices, give each DeviceClass a selector of the form device.driver == 'NAME'."
            )
        return " ".join(said)


def beta_slices(api: Kube) -> list[ResourceSlice]:
    """For a cluster that doesn't serve v1. They have only their driver and node, since nothing is sold from them."""
    for version in ("v1beta2", "v1beta1"):
        try:
            found = api.list(Resource(f"resource.k8s.io/{version}", "resourceslices"))
        except NotFound:
            continue
        return [
            ResourceSlice(
                uid=each["metadata"]["uid"],
                name=each["metadata"]["name"],
                driver=each["spec"]["driver"],
                node=each["spec"].get("nodeName", ""),
            )
            for each in found
        ]
    return []
