"""Finding a cluster's CRDs by the names that kubectl accepts, and changing them."""

import difflib
import re
from collections.abc import Callable

from convsvc.cluster.client import FIELD_MANAGER, Cluster, is_conflict, retry
from convsvc.cluster.errors import ApiError, ClusterError, NoSuchCrd, ignoring
from convsvc.errors import UsageError
from convsvc.kube.crd import CRDS, Crd, crd_path
from convsvc.kube.values import JsonObject

# A CRD can be a megabyte, so the usual page of 500 could pass a call's time limit.
_CRDS_PER_PAGE = 50
# Seconds between tries. The API server's own controllers write a CRD's status just after a change.
_CONFLICT_PAUSES = (0.0, 0.1, 0.2, 0.4)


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


async def update(
    cluster: Cluster,
    name: str,
    change: Callable[[Crd], list[JsonObject]],
    *,
    seen: Crd | None = None,
    subresource: str = "",
    manager: str = FIELD_MANAGER,
    dry_run: bool = False,
) -> Crd:
    """Read a CRD, send the `Crd.patch` that `change` makes of it, and return the result.

    Every change of a CRD goes through here. The patch holds the `resourceVersion` that was read,
    so it cannot undo another writer's change; after a conflict, `change` gets the newer CRD.
    A caller that watches the CRD passes it as `seen`, and then handles a conflict itself.
    """

    async def write() -> Crd:
        crd = seen or Crd(await cluster.get(crd_path(name)))
        if not (patch := change(crd)):
            return crd
        version = crd.resource_version
        patch = [*patch, {"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        path = crd_path(name) + subresource
        return Crd(await cluster.patch(path, patch, kind="json", manager=manager, dry_run=dry_run))

    if seen:
        return await write()
    try:
        return await retry(write, is_conflict, _CONFLICT_PAUSES)
    except ApiError as error:
        if not is_conflict(error):
            raise
        problem = f"cannot change {name}: something else keeps writing it"
        raise ClusterError(problem, fix="pause that writer, and run this again") from error


def _names(crd: Crd) -> set[str]:
    return {crd.plural, crd.kind.lower(), crd.singular, *crd.short_names} - {""}
