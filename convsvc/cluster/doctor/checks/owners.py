"""Findings about programs that would write over convsvc's wiring."""

from contextlib import suppress

from convsvc.cluster import canary
from convsvc.cluster.annotations import Replaced
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, Severity
from convsvc.cluster.errors import ApiError
from convsvc.cluster.owners import find_owners
from convsvc.kube.crd import ServiceRef, crd_path, target_of
from convsvc.text import sentence

_SUMMARY = "Another program writes this CRD's spec.conversion."
_AFFECTED = "Each time that it does, conversions fail or go to the former webhook."


async def check(state: CrdState) -> list[Finding]:
    """Note each owner. Only on a CRD that convsvc has taken is one a fault."""
    crd = state.crd
    if crd.webhook is None or canary.is_canary(crd):
        return []
    target = crd.webhook if await _is_ours(state) else None
    state.owners = await find_owners(state.cache.cluster, crd, target, state.cache.items)
    return [
        Finding(
            "conversion-rewritten",
            Severity.WARNING,
            _SUMMARY,
            sentence(owner.problem),
            _AFFECTED,
            sentence(owner.fix),
        )
        for owner in state.owners
        if target and owner.is_active
    ]


async def _is_ours(state: CrdState) -> bool:
    webhook, record = state.crd.webhook, Replaced.read(state.crd)
    if record and (recorded := target_of(record.conversion)):
        return not state.crd.points_at(recorded)
    with suppress(ApiError):
        if isinstance(webhook, ServiceRef):
            return bool(await state.cache.find(crd_path(canary.canary_name(webhook))))
    return False
