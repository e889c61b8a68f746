"""The demo says only what it has just seen."""

import time

from convsvc.errors import ConvsvcError
from convsvc.sandbox.cluster import Sandbox

# Only a fault reaches this: what the demo waits for takes seconds, or the API server's 30.
WAIT_SECONDS = 120.0


def expect(holds: bool, claim: str) -> None:
    if not holds:
        raise ConvsvcError(f"the demo went wrong: {claim}")


def timed_failure(box: Sandbox, *arguments: str) -> tuple[str, float]:
    """Run a kubectl that has to fail, and return its error and the seconds that it took."""
    began = time.monotonic()
    result = box.kubectl(*arguments, check=False, timeout=WAIT_SECONDS)
    expect(result.returncode != 0, f"kubectl {' '.join(arguments)} should fail")
    return result.stderr, time.monotonic() - began
