"""Manifests within other objects, such as a composition's resources or a ConfigMap's text."""

import re
from collections.abc import Iterator

from convsvc.authoring.convert.target import TargetVersion
from convsvc.kube.paths import format_path
from convsvc.kube.values import Json, descendants

_API_VERSION = re.compile(r"""\bapiVersion["']?\s*:\s*["']?([\w.-]+/\w+)""")
_KIND = re.compile(r"""\bkind["']?\s*:\s*["']?(\w+)""")
# Annotations that hold a copy of the object itself, or of its parts.
_COPIES = ("kubectl.kubernetes.io/last-applied-configuration", "convsvc/stash")


def nested_in(document: Json, target: TargetVersion) -> Iterator[str]:
    """Describe each manifest below `document` that has a converter and is in another version."""
    for path, value in descendants(document):
        where, found = "at", []
        # A reference has an apiVersion and a kind too, but nothing of the object's own.
        if isinstance(value, dict) and ("metadata" in value or "spec" in value):
            found = [value]
        elif isinstance(value, str) and not str(path[-1]).startswith(_COPIES):
            # Search and do not parse, since such text is often a template.
            versions = dict.fromkeys(_API_VERSION.findall(value))
            kinds = dict.fromkeys(_KIND.findall(value) if versions else ())
            where = "in the text of"
            found = [
                {"apiVersion": version, "kind": kind} for version in versions for kind in kinds
            ]
        for one in filter(target.is_outdated, found):
            yield f"{one['kind']} in {one['apiVersion']} is nested {where} {format_path(path)}"
