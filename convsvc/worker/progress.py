"""Shared memory in which a worker notes its position, so that the front can name a culprit."""

import mmap
import os
import struct
import time
from tempfile import TemporaryFile
from typing import BinaryIO

from convsvc.engine.options import NO_STEP
from convsvc.errors import ObjectName
from convsvc.worker.outcome import NOWHERE, WorkerPosition

# The object's index, when its conversion began, and whether the names below are this object's.
_OBJECT = struct.Struct("=qd?7x")
# The step's id and when it began, and then its path.
_STEP, _PATH = struct.Struct("=qd"), struct.Struct("512s")
_PATH_OFFSET = _OBJECT.size + _STEP.size
# Kind, namespace, name and both versions. Kubernetes allows no name over 253 bytes.
_NAMES = struct.Struct("256s" * 5)
_NAMES_OFFSET = _PATH_OFFSET + _PATH.size
# The bytes that the worker may take beyond its allowance. The front writes this one.
_EXTRA = struct.Struct("=q")
_EXTRA_OFFSET = _NAMES_OFFSET + _NAMES.size
_IDLE = _OBJECT.pack(NOWHERE, 0, False)


class ProgressPage:
    """One worker's page. The worker writes, and the front reads at any moment.

    So each number is an aligned word, and no note uses `pack_into`, which first writes zeros. A
    step that seemed to have begun at time zero would be killed at once.
    """

    def __init__(self, descriptor: int) -> None:
        self._page = mmap.mmap(descriptor, _EXTRA_OFFSET + _EXTRA.size)
        self._path = ""

    @staticmethod
    def allocate() -> BinaryIO:
        """Return the file of a new page. On Linux this needs no writable file system."""
        in_memory = hasattr(os, "memfd_create")
        file = os.fdopen(os.memfd_create("progress"), "wb") if in_memory else TemporaryFile()  # noqa: SIM115
        blank = bytes(_PATH.size + _NAMES.size + _EXTRA.size)
        os.write(file.fileno(), _IDLE + _STEP.pack(NO_STEP, 0) + blank)
        return file

    def note_object(self, index: int, named: bool = False) -> None:
        self._page[: _OBJECT.size] = _OBJECT.pack(index, time.monotonic(), named)

    def note_idle(self) -> None:
        self._page[: _OBJECT.size] = _IDLE

    def name_object(self, index: int, name: ObjectName, from_version: str, to_version: str) -> None:
        names = map(str.encode, (*name, from_version, to_version))
        self._page[_NAMES_OFFSET:_EXTRA_OFFSET] = _NAMES.pack(*names)
        self.note_object(index, named=True)

    def note_step(self, step: int, path: str = "") -> None:
        if step != NO_STEP and path != self._path:  # Mostly the same step runs again and again.
            self._page[_PATH_OFFSET:_NAMES_OFFSET] = _PATH.pack(path.encode(errors="replace"))
            self._path = path
        self._page[_OBJECT.size : _PATH_OFFSET] = _STEP.pack(step, time.monotonic())

    def allow(self, extra: int) -> None:
        self._page[_EXTRA_OFFSET:] = _EXTRA.pack(extra)

    def extra(self) -> int:
        return int(_EXTRA.unpack_from(self._page, _EXTRA_OFFSET)[0])

    def read(self) -> WorkerPosition:
        index, began, named = _OBJECT.unpack_from(self._page)
        step, step_began = _STEP.unpack_from(self._page, _OBJECT.size)
        path = b"" if step == NO_STEP else self._page[_PATH_OFFSET:_NAMES_OFFSET]
        position = index, began, step, step_began, _text(path)
        if not named:
            return WorkerPosition(*position)
        *name, from_version, to_version = map(_text, _NAMES.unpack_from(self._page, _NAMES_OFFSET))
        return WorkerPosition(*position, ObjectName(*name), from_version, to_version)

    def close(self) -> None:
        self._page.close()


def _text(padded: bytes) -> str:
    return padded.rstrip(b"\0").decode(errors="replace")
