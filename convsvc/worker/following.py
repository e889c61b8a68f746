"""Giving a converter the schemas of the cluster's CRD."""

import msgspec

from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.plugins.converter import Converter
from convsvc.worker.messages import sendable


def following(converter: Converter, crds: list[bytes]) -> tuple[Converter, int | None, str | None]:
    """Return the converter with the first CRD that it fits, its index, and the first misfit."""
    unfit = None
    for index, document in enumerate(crds):
        try:
            return converter.following(Crd(msgspec.json.decode(document))), index, unfit
        except ConvsvcError as error:
            unfit = unfit or sendable(error)
    return converter, None, unfit
