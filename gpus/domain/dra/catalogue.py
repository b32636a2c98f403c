"""Which requests for devices are for GPUs that a class sells, in one cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from clusters import matching
from clusters.objects.facts.devices import DRIVER, DeviceClass, DeviceRequest
from core.errors import Refusal
from gpus.domain import asks
from gpus.domain.dra_source import DraSource
from gpus.domain.offers import Offers
from gpus.domain.reasons import Reason

# Where a cluster serves extended resources from DRA, every DeviceClass has this name as well.
_IMPLICIT_NAME = "deviceclass.resource.kubernetes.io/{}"


class Guarded(NamedTuple):
    """What enforcement must keep behind the gate. Both are empty in a cluster that sells nothing from DRA."""

    drivers: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()


class Catalogue:
    def __init__(self, offers: Offers, device_classes: Iterable[DeviceClass]) -> None:
        self.offers = offers
        self.device_classes = {each.name: each for each in device_classes}
        self._sources = {
            offer: each for offer, each in offers.from_dra.items() if not self._is_mistaken(each)
        }
        self._sold = {source.device_class for source in self._sources.values()}
        # A class is offered in every cluster unless it says otherwise, and most may lack its driver.
        self.drivers = {s.driver for s in self._sources.values() if s.device_class in self.device_classes}
        # By the extended resource that stands for it. Of two with one name, the scheduler takes the newer.
        self.behind_names: dict[str, str] = {}
        for each in sorted(self.device_classes.values(), key=lambda c: (str(c.created_at), c.name)):
            if self.reaches_sold_cards(each):
                names = filter(None, (_IMPLICIT_NAME.format(each.name), each.extended_resource))
                self.behind_names |= dict.fromkeys(names, each.name)

    def reaches_sold_cards(self, device_class: DeviceClass) -> bool:
        """A driver may offer one card in several forms, so only another driver's devices are surely others."""
        driver = device_class.selection.get(DRIVER)
        return device_class.name in self._sold or (driver in self.drivers if driver else bool(self.drivers))

    def resource_for(self, request: DeviceRequest) -> str:
        """Empty if it is for no GPU. It refuses what can't be counted, or not yet."""
        name = request.device_class
        if name not in self._sold:
            self._refuse_if_it_reaches_sold_cards(name)
            return ""
        if request.uncountable:
            raise asks.invalid(
                f"uses {request.uncountable}, so its GPUs can't be counted. Ask for an exact count of {name}"
            )
        sources = [
            source
            for offer, source in self._sources.items()
            if source.device_class == name and offer.could_give(request)
        ]
        # A class that names no profile takes what selects none of the others'.
        selected = [each for each in sources if each.profile.items() <= request.selection.items()]
        closest = max(selected, key=lambda each: len(each.profile), default=None)
        resources = {closest.resource} if closest else {source.resource for source in sources}
        if not resources:
            raise asks.invalid(f"selects devices of {name} that no class sells here")
        if len(resources) > 1:
            attribute = next(key for source in sources for key in source.profile).rpartition("/")[2]
            raise asks.invalid(
                f"could get any profile of {name}, and each is sold apart. Select one by the attribute {attribute}"
            )
        return resources.pop()

    def narrowed(self, request: DeviceRequest) -> DeviceRequest:
        """With what its DeviceClass selects."""
        device_class = self.device_classes.get(request.device_class)
        return (
            replace(request, selection=device_class.selection | request.selection)
            if device_class
            else request
        )

    def _is_mistaken(self, source: DraSource) -> bool:
        """Its DeviceClass selects none of its devices."""
        device_class = self.device_classes.get(source.device_class)
        return device_class is not None and not matching.can_overlap(device_class.selection, source.selection)

    def _refuse_if_it_reaches_sold_cards(self, name: str) -> None:
        if (device_class := self.device_classes.get(name)) is None:
            if self.drivers:
                raise Refusal(
                    Reason.CLAIM_NOT_READY.code, f"names the DeviceClass {name}, which doesn't exist"
                )
        elif self.reaches_sold_cards(device_class):
            raise asks.invalid(
                f"names the DeviceClass {name}, which isn't sold and can reach GPUs that are. "
                "Use the DeviceClass of a class that the API lists at gpu-classes/"
            )
