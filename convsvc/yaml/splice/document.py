"""Replacing the value of a text's first YAML document, and keeping the rest of the text."""

from collections.abc import Callable

import yaml

from convsvc.kube.values import Json, same
from convsvc.yaml.codec import YamlError, load
from convsvc.yaml.splice.splice import splice
from convsvc.yaml.splice.syntax import parse_yaml


def rewrite_first_document(text: str, value: Json, write: Callable[[Json], str]) -> str:
    """Return `text`, whose first document must be valid, with `value` as that document.

    In an object, the lines that stay keep their comments. Any other value is given to `write`.
    """
    ends = (e for e in yaml.parse(text, yaml.CBaseLoader) if type(e) is yaml.DocumentEndEvent)
    end = next(ends, None)
    cut = end.start_mark.index if end and end.start_mark else len(text)
    first, rest = text[:cut], text[cut:]
    first += "" if first.endswith("\n") else "\n"
    try:
        if type(old := load(first)) is type(value) is dict:
            (root,) = parse_yaml(first, [old])
            start, stop, written = splice(first, root, value)
            spliced = first[:start] + written + first[stop:]
            if same(load(spliced), value):
                return spliced + rest
    except (YamlError, ValueError, LookupError):
        pass  # The text has a form that splicing cannot follow.
    return write(value).removesuffix("...\n") + rest
