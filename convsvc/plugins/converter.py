"""The `Converter` that authors use: the engine's, with `crd=` read from a file."""

import os
from pathlib import Path

from convsvc.engine import converter
from convsvc.engine.steps.base import caller, mistake
from convsvc.engine.versions import Version
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd
from convsvc.plugins.files import read_documents


class Converter(converter.Converter):
    """Converts the objects of one kind, `"group/Kind"`, between any two of its versions.

    List the versions oldest first, each with the steps by which it differs from the one before.
    `crd` is the CRD's file, relative to the converter's own. With it, paths are checked when the
    converter loads, and the stash knows list keys, types and defaults.
    """

    def __init__(
        self, name: str, *versions: Version, crd: str | os.PathLike[str] | Crd | None = None
    ) -> None:
        if not isinstance(crd, str | os.PathLike | Crd | None):
            raise mistake("crd= is the path of the CRD's file, such as 'crd.yaml'")
        if isinstance(crd, str | os.PathLike):
            origin = caller()
            crd = read_crd(Path(origin[0] if origin else "").parent / crd, name)
        super().__init__(name, *versions, crd=crd)


def read_crd(path: Path, name: str) -> Crd:
    """Read the CRD for `"group/Kind"` from a file, which may hold other documents too."""
    if not path.is_file():
        raise mistake(f"there is no CRD file {path}; crd= is relative to the converter's file")
    documents = [document for document in read_documents(path) if isinstance(document, dict)]
    for document in list(documents):
        if isinstance(document.get("items"), list):
            documents += [item for item in document["items"] if isinstance(item, dict)]
    try:
        crds = [Crd.parse(d) for d in documents if d.get("kind") == "CustomResourceDefinition"]
    except DefinitionError as error:
        raise DefinitionError(error.problem, file=str(path)) from None
    if not crds:
        raise mistake(f"{path} holds no CustomResourceDefinition")
    return next((crd for crd in crds if f"{crd.group}/{crd.kind}" == name), crds[0])
