"""Listing a CRD's objects, even while its webhook is down or fails on some of them."""

import asyncio

from convsvc.cluster.client import Params
from convsvc.cluster.doctor.observe.state import CrdState, FailedCall, StoredObject
from convsvc.cluster.dry_run import RequestOutcome, Requests
from convsvc.text import counted

# Tried in turn. A page that mixes stored versions needs the webhook; a single object does not.
_PAGE_SIZES = (500, 20, 1)
# The most pages to read below the full size. They are slow, and a few objects are enough to probe.
_SMALL_PAGES = 50


async def take_inventory(state: CrdState, requests: Requests) -> None:
    versions = [name for name in state.served if name in state.crd.stored] or state.served[:1]
    paths = [state.crd.objects_path(version) for version in versions]
    needs_webhook = state.calls_webhook and state.crd.stored != (versions[0],)
    sizes, token, small_pages = list(_PAGE_SIZES), "", 0
    why = "they are stored in several versions, and the webhook does not convert them all"
    while small_pages < _SMALL_PAGES:
        outcome = await _first_success(requests, paths, {"limit": sizes[0], "continue": token})
        if outcome.body is not None:
            state.objects += [StoredObject(o["metadata"]) for o in outcome.body.get("items") or []]
            token = outcome.body["metadata"].get("continue", "")
            if not token:
                return
            small_pages += sizes[0] != _PAGE_SIZES[0]
        elif outcome.cause and sizes[1:]:
            del sizes[0]
        else:
            if outcome.cause and needs_webhook:
                state.failures.append(FailedCall(outcome.cause, "A list", outcome.message))
            why = str(outcome.error)
            break
    found = len(state.objects)
    state.skip(f"beyond {counted(found, 'object')}" if found else "the objects", why)


async def _first_success(requests: Requests, paths: list[str], page: Params) -> RequestOutcome:
    """Ask for the same page in each version: a continue token holds in all of them."""
    tasks = [asyncio.create_task(requests.send(path, page=page)) for path in paths]
    try:
        for finished in asyncio.as_completed(tasks):
            if (outcome := await finished).body is not None:
                break
    finally:
        for task in tasks:
            task.cancel()
    return outcome
