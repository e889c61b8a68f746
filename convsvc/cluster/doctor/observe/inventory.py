"""Listing a CRD's objects, even while its webhook is down or fails on some of them."""

import asyncio

from convsvc.cluster import crds
from convsvc.cluster.doctor.observe.cache import Document
from convsvc.cluster.doctor.observe.requests import Outcome, Requests
from convsvc.cluster.doctor.observe.state import Failure, Stored, Subject
from convsvc.cluster.doctor.report import Gap
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.text import counted

# A page that mixes stored versions needs the webhook in any version; a page of one never does.
_PAGE_SIZES = (500, 20, 1)
# Small pages are slow, and these many are enough to find something to probe.
_SMALL_PAGES = 50


async def take_inventory(subject: Subject, requests: Requests) -> None:
    """Fill in `subject.objects`."""
    versions = [name for name in subject.served if name in subject.stored] or subject.served[:1]
    paths = [crds.objects_path(subject.crd, version) for version in versions]
    needs_webhook = subject.calls_webhook and subject.stored != versions[:1]
    sizes, token, small_pages = list(_PAGE_SIZES), "", 0
    why = "they are stored in several versions, and the webhook does not convert them all"
    while small_pages < _SMALL_PAGES:
        outcome = await _first_to_succeed(requests, paths, sizes[0], token)
        if outcome.body is not None:
            subject.objects += map(_stored, outcome.body.get("items") or [])
            token = outcome.body["metadata"].get("continue", "")
            if not token:
                return
            small_pages += sizes[0] != _PAGE_SIZES[0]
        elif outcome.cause and sizes[1:]:
            del sizes[0]
        else:
            if outcome.cause and needs_webhook:
                subject.failures.append(Failure(outcome.cause, "A list", outcome.message))
            why = str(outcome.error)
            break
    found = len(subject.objects)
    subject.gaps.append(Gap(f"beyond {counted(found, 'object')}" if found else "the objects", why))


async def _first_to_succeed(requests: Requests, paths: list[str], size: int, token: str) -> Outcome:
    """Ask for the same page in each version: a continue token holds in all of them."""
    tasks = [asyncio.create_task(requests.page(path, size, token)) for path in paths]
    try:
        for finished in asyncio.as_completed(tasks):
            if (outcome := await finished).body is not None:
                break
    finally:
        for task in tasks:
            task.cancel()
    return outcome


def _stored(item: Document) -> Stored:
    metadata = item["metadata"]
    managers = metadata.get("managedFields") or []
    return Stored(
        metadata.get("namespace"),
        metadata["name"],
        frozenset(each["apiVersion"].rpartition("/")[2] for each in managers if each),
        QUARANTINE_LABEL in metadata.get("labels", {}),
    )
