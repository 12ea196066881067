"""Telling the public internet from this machine, its network and its cloud's metadata."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

_NAT64 = IPv6Network("64:ff9b::/96")
_AZURE_HOST = IPv4Address("168.63.129.16")  # It is in a public range, but each VM has its own.


class NotPublic(OSError):
    def __str__(self) -> str:
        return "not allowed: the address is not public; name its server in allow="


def is_public(text: str) -> bool:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        if address.is_site_local:
            return False
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    is_special = address.is_multicast or address.is_reserved or address == _AZURE_HOST
    return address.is_global and not is_special


def check(text: str) -> None:
    if not is_public(text):
        raise NotPublic
