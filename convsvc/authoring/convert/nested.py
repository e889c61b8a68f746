"""Manifests within other objects, such as a composition's resources or a ConfigMap's text."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

from convsvc.authoring.convert.target import TargetVersion
from convsvc.kube.paths import format_path
from convsvc.kube.values import Json, JsonObject, descendants

_API_VERSION = re.compile(r"""\bapiVersion["']?\s*:\s*(?:&\S+\s+)?["']?([\w.-]+/\w+)""")
_KIND = re.compile(r"""\bkind["']?\s*:\s*(?:&\S+\s+)?["']?(\w+)""")
# Annotations that hold a copy of the object itself, or of its parts.
_COPIES = ("kubectl.kubernetes.io/last-applied-configuration", "convsvc/stash")


def nested_in(document: Json, target: TargetVersion) -> Iterator[str]:
    """Describe each manifest below `document` that has a converter and is in another version."""
    for path, value in descendants(document):
        where, found = "at", []
        # A reference has an apiVersion and a kind too, but nothing of the object's own.
        if isinstance(value, dict) and not value.keys().isdisjoint(("metadata", "spec", "items")):
            found = [*_headers(value.get("apiVersion"), str(value.get("kind")))]
        elif isinstance(value, str) and not str(path[-1]).startswith(_COPIES):
            if path[-2:-1] in (("data",), ("binaryData",)):  # As in a Secret.
                with suppress(ValueError):
                    value = base64.b64decode(value.replace("\n", ""), validate=True).decode()
            where, found = "in the text of", [*_in_text(value)]
        outdated = (
            f"{one['kind']} in {one['apiVersion']}" for one in found if target.is_outdated(one)
        )
        for what in dict.fromkeys(outdated):
            yield f"{what} is nested {where} {format_path(path)}"


def _in_text(text: str) -> Iterator[JsonObject]:
    """Search and do not parse, since such text is often a template."""
    if "apiVersion" not in text:
        return
    # The text may hold the manifest in a string of its own, with escapes.
    for document in text.replace("\\n", "\n").replace("\\", "").split("\n---"):
        kinds = dict.fromkeys(_KIND.findall(document))
        for version in dict.fromkeys(_API_VERSION.findall(document)):
            yield from (header for kind in kinds for header in _headers(version, kind))


def _headers(version: Json, kind: str) -> Iterator[JsonObject]:
    """Yield an object's apiVersion and kind, and those of its items if it is a typed list."""
    for one in {kind, kind.removesuffix("List")}:
        yield {"apiVersion": version, "kind": one}
