"""What has lately gone wrong with one revision of a converter."""

from collections import Counter
from dataclasses import dataclass, field

from convsvc.cluster.problems import FAILING_FOR
from convsvc.errors import ObjectName
from convsvc.worker.outcome import Notice, ReviewOutcome, ReviewResult

# As long as the alerts look back, since the API server does not convert a cached object again.
_NOTICED_FOR = 3600.0  # seconds
# Older results count for half after this many, so that a long healthy run hides no later fault.
_RESULTS_WEIGHED = 200


@dataclass
class RecentResults:
    # The time of the latest failure, and its version and result, such as "to v2: timeout".
    failed_at: float | None = None
    failure: str | None = None
    _noticed_at: dict[Notice, float] = field(default_factory=dict)
    # Of the conversions to versions in quarantine: how they ended, and how the last one did.
    _results: Counter[ReviewResult] = field(default_factory=Counter)
    _last: ReviewResult | None = None
    # At most two, to tell one object that is asked for often from many.
    _quarantined: set[ObjectName | None] = field(default_factory=set)

    def note(self, outcome: ReviewOutcome, version: str, quarantine: bool, now: float) -> None:
        if outcome.failure and outcome.result is not ReviewResult.BAD_REQUEST:
            self.failed_at, self.failure = now, f"to {version}: {outcome.result}"
        self._noticed_at |= dict.fromkeys(outcome.notices, now)
        if quarantine and not outcome.failure:
            self._last = outcome.result
            self._results[outcome.result] += 1
            if self._results.total() > _RESULTS_WEIGHED:
                self._results = Counter({result: n // 2 for result, n in self._results.items()})
            if (incident := outcome.notices.get(Notice.QUARANTINED)) and len(self._quarantined) < 2:
                self._quarantined.add(incident.object)

    def is_failing(self, now: float) -> bool:
        return self.failed_at is not None and now - self.failed_at < FAILING_FOR

    def notices(self, now: float) -> list[Notice]:
        return [notice for notice, at in self._noticed_at.items() if now - at < _NOTICED_FOR]

    def is_mostly_quarantined(self, now: float) -> bool:
        """Tell whether quarantine hides a faulty converter, rather than a few bad objects."""
        return (
            self._last is ReviewResult.QUARANTINED
            and len(self._quarantined) > 1
            and self._results[ReviewResult.QUARANTINED] > self._results[ReviewResult.SUCCESS]
            and Notice.QUARANTINED in self.notices(now)
        )
