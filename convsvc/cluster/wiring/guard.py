"""Installing the guard for a CRD, and removing it.

Each installation has one mutating and one validating configuration, which hold two sets of
webhooks. The first comes from its manifests, and is never edited here but for one match condition
that leaves out unwired CRDs. The second is for the CRDs that commands add. Webhooks and conditions
are merged by name, so an upgrade or a sync keeps both changes, and an uninstall takes them along.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

from convsvc.cluster.canary import GROUP_SUFFIX, canary_group
from convsvc.cluster.client import Cluster, is_conflict, retry
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import ServiceRef, WebhookTarget, target_of
from convsvc.kube.guard import BUNDLE_WEBHOOK, configurations
from convsvc.kube.values import JsonObject

_API = "/apis/admissionregistration.k8s.io/v1"
# In the order of `configurations`.
COLLECTIONS = (f"{_API}/mutatingwebhookconfigurations", f"{_API}/validatingwebhookconfigurations")
LABEL = "convsvc/guard"
# The start of the name of each webhook in the second set.
_ADDED = "added."
_NOT_UNWIRED = "not-unwired"
# Seconds between tries. Every replica writes the caBundle just after a webhook is added.
_CONFLICT_PAUSES = (0.0, 0.1, 0.2, 0.4, 0.8)

_Webhooks = list[JsonObject]
# The two configurations, with None for one that does not exist.
_Pair = list[JsonObject | None]


class ConditionsDropped(ConvsvcError):
    """The API server ignores match conditions, so the guard would block all writes in an outage."""


def guard_name(target: WebhookTarget) -> str:
    """Return the name of both configurations."""
    if isinstance(target, ServiceRef):
        return f"guard.{canary_group(target)}"
    return f"guard.url-{hashlib.sha256(target.encode()).hexdigest()[:12]}{GROUP_SUFFIX}"


def webhooks_of(crd: str, pair: _Pair) -> _Webhooks:
    """Return the webhooks that select this CRD's objects and, if any do, the one for CRDs."""
    hooks = [hook for hook in _all_of(pair) if crd in _selected(hook)]
    return hooks and [*hooks, *filter(_takes_crds, _all_of(pair))]


def why_unguarded(crd: str, pair: _Pair, target: WebhookTarget) -> str | None:
    """Say why this CRD's writes do not reach the whole guard at `target`, or return None."""
    wanted = sorted(_all_of(configurations("", [], target, b"")), key=_takes_crds)
    addresses = {hook["name"]: _address(hook) for hook in wanted}
    found = {hook["name"]: _address(hook) for hook in webhooks_of(crd, pair)}
    for name, address in addresses.items():
        if not (present := [each for each in (name, _ADDED + name) if each in found]):
            return f"the webhook {name} is absent or does not select it"
        # An upgrade that changes the port leaves the webhooks of the second set at the old one.
        if stray := [each for each in present if found[each] != address]:
            return f"the webhook {stray[0]} calls {found[stray[0]]}, and not {address}"
    return None


async def install_guard(
    cluster: Cluster,
    crds: Collection[str],
    target: WebhookTarget,
    bundle: bytes,
    timeout: int,
    *,
    metadata: JsonObject | None = None,
    dry_run: bool = False,
) -> bool:
    """Guard these CRDs too, and tell whether that is a change. `metadata` is for a new pair."""
    name, metadata = guard_name(target), metadata or {}
    metadata = {**metadata, "name": name, "labels": {**metadata.get("labels", {}), LABEL: "true"}}

    def change(index: int, present: _Webhooks) -> _Webhooks:
        def generate(names: Iterable[str], *, for_crds: bool = False) -> _Webhooks:
            pair = configurations(name, sorted(names), target, bundle, timeout)
            return [hook for hook in pair[index]["webhooks"] if _takes_crds(hook) == for_crds]

        own = [_leaving_out(h, _left_out(h) - {*crds}) for h in present if not _is_added(h)]
        added = {*crds}.union(*map(_selected, filter(_is_added, present)))
        added -= _selected_by_all(own, generate([]))
        lacking = generate(added) if added else []
        if not any(map(_takes_crds, own)):
            lacking += generate([], for_crds=True)
        return own + _as_added(lacking)

    # The validating one first: if the API server is too old for it, nothing has been changed.
    changed = [
        await _update(cluster, COLLECTIONS[index], metadata, partial(change, index), dry_run)
        for index in (1, 0)
    ]
    return any(changed)


async def remove_guard(
    cluster: Cluster,
    crds: Collection[str],
    *,
    spare: WebhookTarget | None = None,
    emptied: WebhookTarget | None = None,
    dry_run: bool = False,
) -> set[str]:
    """Take these CRDs out of every installation's guard but `spare`'s, and name those it had.

    The guard of `emptied` loses all that commands added to it, even CRDs that no longer exist.
    """
    removed: set[str] = set()

    def change(name: str, present: _Webhooks) -> _Webhooks:
        kept = []
        for hook in present:
            leaving = _selected(hook) & {*crds}
            removed.update(leaving)
            if not _is_added(hook):
                kept.append(_leaving_out(hook, _left_out(hook) | leaving))
            elif emptied and name == guard_name(emptied):
                continue
            elif _selected(hook) != leaving or _takes_crds(hook):
                rules = [rule for rule in hook["rules"] if not _named_by(rule) & leaving]
                kept.append(hook | {"rules": rules})
        return [] if all(_is_added(hook) and _takes_crds(hook) for hook in kept) else kept

    for collection in reversed(COLLECTIONS):
        for found in await cluster.items(collection, {"labelSelector": LABEL}):
            name = found["metadata"]["name"]
            if not (spare and name == guard_name(spare)):
                await _update(cluster, collection, {"name": name}, partial(change, name), dry_run)
    return removed


async def _update(
    cluster: Cluster,
    collection: str,
    metadata: JsonObject,
    change: Callable[[_Webhooks], _Webhooks],
    dry_run: bool,
) -> bool:
    """Create, patch or delete a configuration, so that it has the webhooks that `change` gives."""
    path = f"{collection}/{metadata['name']}"

    async def attempt() -> bool:
        found = await cluster.find(path)
        present = (found or {}).get("webhooks") or []
        if (wanted := change(present)) == present:
            return False
        if not wanted:
            await cluster.delete(path, dry_run=dry_run)
            return True
        if found:
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            write = partial(cluster.patch, path, {"metadata": version, "webhooks": wanted})
        else:
            write = partial(cluster.create, collection, {"metadata": metadata, "webhooks": wanted})
        # A dry run shows the webhooks with the API server's defaults, and without what it drops.
        stored = (await write(dry_run=True))["webhooks"]
        if not all(hook.get("matchConditions") for hook in stored):
            problem = "this API server drops a webhook's matchConditions, which the guard needs"
            raise ConditionsDropped(problem, fix="use Kubernetes 1.28 or newer")
        if stored != present and not dry_run:
            await write()
        return bool(stored != present)

    return await retry(attempt, is_conflict, _CONFLICT_PAUSES)


def _address(hook: JsonObject) -> str:
    target = target_of({"webhook": hook})
    return f"{target}{target.path}" if isinstance(target, ServiceRef) else str(target)


def _all_of(pair: Iterable[JsonObject | None]) -> _Webhooks:
    return [hook for found in pair for hook in (found or {}).get("webhooks") or []]


def _takes_crds(hook: JsonObject) -> bool:
    return str(hook.get("name")).removeprefix(_ADDED) == BUNDLE_WEBHOOK


def _is_added(hook: JsonObject) -> bool:
    return bool(hook["name"].startswith(_ADDED))


def _as_added(hooks: _Webhooks) -> _Webhooks:
    return [hook | {"name": _ADDED + hook["name"]} for hook in hooks]


def _named_by(rule: JsonObject) -> set[str]:
    plurals = [resource for resource in rule["resources"] if "/" not in resource]
    return {f"{plural}.{group}" for plural in plurals for group in rule["apiGroups"]}


def _selected(hook: JsonObject) -> set[str]:
    if _takes_crds(hook):
        return set()
    return {crd for rule in hook.get("rules") or [] for crd in _named_by(rule)} - _left_out(hook)


def _selected_by_all(present: _Webhooks, expected: _Webhooks) -> set[str]:
    by_name = {hook["name"]: hook for hook in present}
    return set.intersection(*(_selected(by_name.get(hook["name"], {})) for hook in expected))


def _left_out(hook: JsonObject) -> set[str]:
    conditions = {each["name"]: each["expression"] for each in hook.get("matchConditions") or []}
    return set(re.findall(r'"([^"]+)"', conditions.get(_NOT_UNWIRED, "")))


def _leaving_out(hook: JsonObject, crds: set[str]) -> JsonObject:
    if crds == _left_out(hook):
        return hook
    conditions = [c for c in hook.get("matchConditions") or [] if c["name"] != _NOT_UNWIRED]
    if crds:
        crd = "request.resource.resource + '.' + request.resource.group"
        expression = f"!({crd} in {json.dumps(sorted(crds))})"
        conditions.append({"name": _NOT_UNWIRED, "expression": expression})
    return hook | {"matchConditions": conditions}
