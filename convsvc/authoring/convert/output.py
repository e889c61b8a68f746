"""What `convsvc convert` prints."""

import difflib
import json
import re

from convsvc.authoring.convert.manifest import ConvertedFile
from convsvc.plugins.files import objects_in
from convsvc.yaml.codec import dump

_STARTS_DOCUMENT = re.compile(r"(?:\s*#[^\n]*\n)*\s*---\s")
_DIRECTIVE = re.compile(r"(?:\s*#[^\n]*\n)*\s*%")


def joined(results: list[ConvertedFile], output: str | None) -> str:
    """Return all files as one stream for kubectl, in the format asked for or else their own."""
    if output == "json" or (output is None and all(result.is_json for result in results)):
        documents = [document for result in results for document in result.documents]
        if len(results) == 1 and results[0].is_json and (not output or len(documents) == 1):
            return results[0].after
        # Several documents become one `List`, as kubectl prints them.
        listed = {"apiVersion": "v1", "kind": "List", "items": list(objects_in(documents))}
        whole = documents[0] if len(documents) == 1 else listed
        return json.dumps(whole, indent=4, ensure_ascii=False) + "\n"
    pieces: list[str] = []
    for result in results:
        text = "---\n".join(map(dump, result.documents)) if result.is_json else result.after
        if not text:
            continue
        if pieces:
            pieces.append("" if pieces[-1].endswith("\n") else "\n")
            if not _STARTS_DOCUMENT.match(text):
                pieces.append("...\n" if _DIRECTIVE.match(text) else "---\n")
        pieces.append(text)
    return "".join(pieces)


def diff(result: ConvertedFile) -> str:
    """Return a unified diff that `patch -p0` can apply."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (result.before, result.after))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, result.name, result.name)
    )
