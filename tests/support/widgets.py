"""A two-version converter in one line, for tests of single steps."""

from convsvc import Version
from convsvc.engine.options import ConvertOptions, ConvertStats
from tests.support.generated import make_converter, obj


def converter(*steps, v1=None, v2=None, recover=None):
    """Make a converter from the steps to v2. `v1` and `v2` are the schemas of `spec`."""
    recover = recover or {}
    versions = [
        Version("v1", recover=recover.get("v1", [])),
        Version("v2", *steps, recover=recover.get("v2", [])),
    ]
    return make_converter(versions, {"v1": obj(spec=v1), "v2": obj(spec=v2)} if v1 else None)


def widget(version, spec, **metadata):
    return {
        "apiVersion": f"example.com/{version}",
        "kind": "Widget",
        "metadata": {"name": "w", "namespace": "prod", **metadata},
        "spec": spec,
    }


def counted(widgets, obj, to, **options):
    """Convert, and return the result with the tallies of its stash."""
    stats = ConvertStats()
    return widgets.convert(obj, to, ConvertOptions(**options), stats), stats


def stash_of(obj):
    """Return the annotations that make up an object's stash."""
    annotations = obj.get("metadata", {}).get("annotations", {})
    return {key: text for key, text in annotations.items() if key.startswith("convsvc/stash")}


def without_stash(obj):
    metadata, stash = dict(obj["metadata"]), stash_of(obj)
    if rest := {k: v for k, v in metadata.pop("annotations", {}).items() if k not in stash}:
        metadata["annotations"] = rest
    return {**obj, "metadata": metadata}
