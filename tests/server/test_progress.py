"""The front reads a worker's progress page while the worker writes it."""

import subprocess
import sys
import time

from convsvc.worker.progress import ProgressPage
from tests.support.polling import eventually

WRITER = """
import sys
from convsvc.worker.progress import ProgressPage

page = ProgressPage(int(sys.argv[1]))
while True:
    page.note_object(5)
    page.note_step(7, "spec.job")
"""


def test_a_note_that_is_being_written_never_reads_as_an_old_one():
    """A step that seems to have begun long ago would have its healthy object quarantined."""
    file, start = ProgressPage.allocate(), time.monotonic()
    descriptor = file.fileno()
    page = ProgressPage(descriptor)
    command = [sys.executable, "-c", WRITER, str(descriptor)]
    with file, subprocess.Popen(command, pass_fds=[descriptor]) as writer:
        try:
            eventually(lambda: page.read().step == 7)
            seen = {
                (at.object_index, at.step, min(at.object_began, at.step_began) >= start)
                for at in (page.read() for _ in range(200_000))
            }
        finally:
            writer.kill()
    assert seen == {(5, 7, True)}
