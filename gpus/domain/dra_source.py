"""Where a class's GPUs come from, when that is a DRA driver."""

from dataclasses import dataclass, field
from functools import cached_property

from clusters.objects.facts.devices import DRIVER, Likenesses, Selection, qualified

# No Kubernetes resource has capitals in its domain.
_PREFIX = "DeviceClass/"


@dataclass(frozen=True)
class DraSource:
    device_class: str
    driver: str
    attributes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def selection(self) -> Selection:
        named = {qualified(name, self.driver): value for name, value in self.attributes.items()}
        return {DRIVER: self.driver} | named

    @cached_property
    def profile(self) -> Selection:
        """The attributes that say which part of a card a device is."""
        return {name: value for name, value in self.selection.items() if is_a_profile(name)}

    @cached_property
    def resource(self) -> str:
        """As with a device plugin, products share a name and are told apart by node. Each profile has its own."""
        return _PREFIX + "/".join([self.device_class, *(self.profile[name] for name in sorted(self.profile))])


def is_like(attributes: Selection, likenesses: Likenesses) -> bool:
    """An attribute that isn't given could have any value."""
    given = ((attributes[name].lower(), texts) for name, texts in likenesses.items() if name in attributes)
    return all(any(text in value for text in texts) for value, texts in given)


def is_a_profile(attribute: str) -> bool:
    return attribute.lower().endswith("profile")


def is_from_dra(resource: str) -> bool:
    return resource.startswith(_PREFIX)
