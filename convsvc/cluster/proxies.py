"""Choosing a proxy from the environment as Go does, and so as kubectl does."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    """Return the proxy for a URL. Loopback never has one, and ALL_PROXY is not read."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    parts = urlsplit(url)
    proxy, host = variable(f"{parts.scheme}_proxy"), parts.hostname or ""
    port = parts.port or (443 if parts.scheme == "https" else 80)
    exempt = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(e.strip(), host, port) for e in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """Match an entry of NO_PROXY: `*`, a range, or an address or a domain with or without port."""
    if entry == "*":
        return True
    name, _, only_port = entry.rpartition(":")
    if not only_port.isdecimal() or (":" in name and not name.endswith("]")):
        name, only_port = entry, str(port)
    if not name or only_port != str(port):
        return False
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return f".{host}".endswith(f".{name}")
