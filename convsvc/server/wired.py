"""Whether the API server converts a kind here, which decides what the guard may promise."""

import math
from dataclasses import dataclass

from convsvc.cluster.annotations import UNWIRED
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.losses import lossy_versions

# For this long after a CRD is established, the API server delays each create.
_NEW_CRD = 5.0  # seconds
# It delays one for this long, and then converts it as the CRD said when the create began.
_CREATE_DELAY = 2.0  # seconds


@dataclass
class _KindWiring:
    uid: str
    # When the CRD was created, if that happened while it was being watched.
    appeared: float
    # The CRD was unwired, or has another webhook.
    elsewhere: bool = False
    # Until then, a write may go unconverted, and so lose fields in these versions.
    until: float = math.inf
    lossy: frozenset[str] = frozenset()


class WiredKinds:
    def __init__(self, service: str | None) -> None:
        self._service = ServiceRef.parse(service) if service else ""
        self._kinds: dict[str, _KindWiring] = {}
        self._absent: set[str] = set()
        # By name, the CRDs that point here.
        self.here: dict[str, Crd] = {}

    def update(self, name: str, crd: Crd | None, now: float) -> None:
        if crd and crd.points_at(self._service):
            self.here[name] = crd
        else:
            self.here.pop(name, None)
        if crd is None:
            self._absent.add(name)
            return
        kind = f"{crd.group}/{crd.kind}"
        wiring = self._kinds.get(kind)
        if wiring is None or wiring.uid != crd.uid:
            is_new = wiring is not None or name in self._absent
            wiring = self._kinds[kind] = _KindWiring(crd.uid, now if is_new else -math.inf)
        left = crd.webhook is not None or UNWIRED in crd.annotations
        wiring.elsewhere = left and not crd.points_at(self._service)
        if crd.webhook is None:
            wiring.until, wiring.lossy = math.inf, lossy_versions(crd)
        elif wiring.until == math.inf:
            # A CRD in its first generation has had its webhook from the start.
            delayed = now < wiring.appeared + _NEW_CRD and crd.generation > 1
            wiring.until = now + _CREATE_DELAY * delayed
            wiring.lossy = lossy_versions(crd) if delayed else frozenset()

    def is_elsewhere(self, kind: str) -> bool:
        return kind in self._kinds and self._kinds[kind].elsewhere

    def would_go_unconverted(self, kind: str, version: str, now: float) -> bool:
        """Tell whether the API server would store a write of this version without some fields."""
        wiring = self._kinds.get(kind)
        return wiring is not None and now < wiring.until and version in wiring.lossy
