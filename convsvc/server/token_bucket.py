"""A rate limit that is given the time, and reads no clock."""


class TokenBucket:
    """Permits `burst` events at once, and `rate` events a second in the long run."""

    def __init__(self, *, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = burst
        # When the bucket will be full again.
        self._full_at = 0.0

    def available(self, now: float) -> bool:
        return self._full_at - now <= (self._burst - 1) / self._rate

    def spend(self, now: float) -> None:
        """Count an event, permitted or not."""
        self._full_at = max(self._full_at, now) + 1 / self._rate

    def take(self, now: float) -> bool:
        permitted = self.available(now)
        if permitted:
            self.spend(now)
        return permitted
