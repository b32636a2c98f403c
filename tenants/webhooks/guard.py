"""Which addresses a tenant's endpoint may have. This decides, and looks nothing up."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# It names no address: what a name resolves to inside the hoster's network is not the tenant's to learn.
NOT_PUBLIC = (
    "The host has an address that is not public. "
    "Your hoster can allow its network in GPUPLANE_WEBHOOK_NETWORKS."
)

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Some versions of Python take these for global: IETF protocols, 6to4 relays, Azure's host agent, documentation.
_SPECIAL = (
    IPv4Network("192.0.0.0/24"),
    IPv4Network("192.88.99.0/24"),
    IPv4Network("168.63.129.16/32"),
    IPv6Network("2001::/23"),
    IPv6Network("3fff::/20"),
)


def allows(answers: Iterable[Address], networks: Sequence[Network]) -> bool:
    """`answers` are all the addresses of one host. One that is refused spoils the rest."""
    return all(_allows_one(address, networks) for address in answers)


def _allows_one(address: Address, networks: Sequence[Network]) -> bool:
    target = _target(address)
    return _is_public(target) or any(target in network for network in networks)


def _target(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it is of such a form."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _SPECIAL)
