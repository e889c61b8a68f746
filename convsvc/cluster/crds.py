"""Finding a cluster's CRDs by the names that kubectl accepts."""

import difflib
import re

from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import NoSuchCrd, ignoring
from convsvc.errors import UsageError
from convsvc.kube.crd import CRDS, Crd, crd_path

# A CRD can be a megabyte, so the usual page of 500 could pass a call's time limit.
_CRDS_PER_PAGE = 50


async def list_crds(cluster: Cluster) -> list[Crd]:
    return [Crd(each) for each in await cluster.items(CRDS, {"limit": _CRDS_PER_PAGE})]


async def read_crd(cluster: Cluster, name: str) -> Crd | None:
    document = await cluster.find(crd_path(name))
    return Crd(document) if document else None


async def find_crd(cluster: Cluster, name: str) -> Crd:
    """Find a CRD by its plural, singular, kind or short name, with or without its group."""
    wanted = re.sub(r"^(crds?|customresourcedefinitions?)(\.[a-z0-9.]+)?/", "", name.lower())
    # Try the full name first, since that needs no right to list.
    if "." in wanted.strip(".") and (crd := await read_crd(cluster, wanted)):
        return crd
    with ignoring(403):
        return select_crd(await list_crds(cluster), wanted)
    raise NoSuchCrd(
        f"no CRD has the full name {name!r} (plural.group), and looking for other names needs "
        "the right to list customresourcedefinitions.apiextensions.k8s.io"
    )


def select_crd(crds: list[Crd], name: str) -> Crd:
    """Pick the one of `crds` that `name` means."""
    resource, _, qualifier = name.lower().partition(".")
    named = [crd for crd in crds if resource in _names(crd)]
    exact = [c for c in named if qualifier in (c.group, *(f"{v}.{c.group}" for v in c.schemas))]
    # kubectl also takes the start of a group.
    found = exact or [crd for crd in named if crd.group.startswith(qualifier)]
    if len(found) == 1:
        return found[0]
    if found:
        choices = ", ".join(sorted(crd.name for crd in found))
        raise UsageError(f"{name!r} could be {choices}", fix="give the full name")
    known = {each: crd.name for crd in crds for each in _names(crd)}
    close = difflib.get_close_matches(resource, known, n=1)
    hint = f"; did you mean {known[close[0]]}?" if close else ""
    raise NoSuchCrd(f"this cluster has no CRD {name!r}{hint}")


def _names(crd: Crd) -> set[str]:
    return {crd.plural, crd.kind.lower(), crd.singular, *crd.short_names} - {""}
