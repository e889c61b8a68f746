"""A converter file whose objects say what it should do wrong, in `spec.job.do`."""

import ctypes
import mmap
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from convsvc import ConversionError, Converter, Version, move, transform


def ignore_sigterm(job):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    spin(job)


def spin(job):
    while True:
        pass


def eat_memory(job):
    hoard = []
    while True:
        hoard.append(bytes(2**24))


def hold_memory(job):
    held = b"x" * (job["mib"] << 20)
    wait_for_file(job)
    del held


def grow(job):
    wait_for_file(job)
    hoard = [b"x" * 2**20 for _ in range(128)]
    del hoard


def eat_shared_memory(job):
    """The kernel's limit on a process does not count shared mappings."""
    hoard = []
    while len(hoard) < 256:
        hoard.append(mmap.mmap(-1, 2**22))
        hoard[-1].write(b"x" * 2**22)


def start_hungry_children(job):
    """Each stays within the limit that it inherits, and together they do not."""
    code = "import time; held = b'x' * 2**26; time.sleep(600)"
    command = [sys.executable, "-S", "-c", code]
    children = [subprocess.Popen(command, start_new_session=True) for _ in range(4)]
    if any(child.wait() for child in children):
        raise ValueError


def start_threads(job):
    """Their stacks are far larger than the memory that they touch."""
    all_started = threading.Barrier(9)
    for _ in range(8):
        threading.Thread(target=all_started.wait, daemon=True).start()
    job["got"] = all_started.parties - 1
    all_started.wait()


def make_do(job):
    """Where memory is refused, it gives another result and no error."""
    try:
        job["got"] = len(b"x" * 2**26)
    except MemoryError:
        job["got"] = 0


def ask_a_child(job):
    command = [sys.executable, "-S", "-c", "print(len(b'x' * 2**26))"]
    job["got"] = int(subprocess.run(command, capture_output=True).stdout or 0)


def leave_a_timer(job):
    def end_the_worker():
        while not Path(job["until"]).exists():
            time.sleep(0.01)
        Path(job["note"]).touch()
        os._exit(4)

    threading.Thread(target=end_the_worker).start()


def refuse(job):
    raise ConversionError("the job is not allowed", fix="ask for another")


def recurse(job):
    return recurse(job)


def start_children(job):
    """One in our process group and one that has left it, and then hang."""
    children = [subprocess.Popen(["sleep", "600"], start_new_session=new) for new in (False, True)]
    note(job, " ".join(str(child.pid) for child in children))
    spin(job)


def wait_for_file(job):
    note(job, str(os.getpid()))
    while not Path(job["until"]).exists():
        time.sleep(0.01)


def note(job, text):
    draft = Path(f"{job['note']}.{os.getpid()}")
    draft.write_text(text)
    draft.rename(job["note"])


def leak(job, hoard=[]):  # noqa: B006
    hoard.append(b"x" * 2**24)


def leak_descriptors(job):
    for _ in range(job["count"]):
        os.open(os.devnull, os.O_RDONLY)


def flood_output(job):
    for _ in range(20_000):
        print("noise" * 20)


JOBS = {
    "nothing": lambda job: None,
    "spin": spin,
    "sleep": lambda job: time.sleep(job.get("seconds", 600)),
    "sit in C": lambda job: re.match("(a+)+$", "a" * 64 + "b"),
    "ignore SIGTERM": ignore_sigterm,
    "stop": lambda job: os.kill(os.getpid(), signal.SIGSTOP),
    "sys.exit": lambda job: sys.exit(3),
    "os._exit": lambda job: os._exit(0),
    "segfault": lambda job: ctypes.string_at(0),
    "abort": lambda job: os.abort(),
    "kill its group": lambda job: os.killpg(0, signal.SIGKILL),
    "close descriptors": lambda job: (os.closerange(3, 1024), time.sleep(600)),
    "eat memory": eat_memory,
    "hold memory": hold_memory,
    "grow": grow,
    "eat shared memory": eat_shared_memory,
    "start hungry children": start_hungry_children,
    "start threads": start_threads,
    "make do": make_do,
    "ask a child": ask_a_child,
    "leave a timer": leave_a_timer,
    "leak": leak,
    "leak descriptors": leak_descriptors,
    "raise": lambda job: int(job["secret"]),
    "refuse": refuse,
    "recurse": recurse,
    "print": lambda job: print(job["text"], file=getattr(sys, job["to"])),
    "print no Unicode": lambda job: print("\ud800"),
    "flood output": flood_output,
    "read input": lambda job: sys.stdin.read(),
    "fork": lambda job: os.fork(),
    "start children": start_children,
    "wait for file": wait_for_file,
}
RESULTS = {"return a set": {"a set"}, "return NaN": float("nan")}


def run(job):
    if job["do"] in RESULTS:
        return {"result": RESULTS[job["do"]]}
    JOBS[job["do"]](job)
    return job


def converter_for(kind):
    return Converter(
        f"faults.example.com/{kind}",
        Version("v1"),
        Version(
            "v2",
            move("spec.size", to="spec.replicas"),
            transform("spec.job", up=run),
            transform("spec.second", up=run),
        ),
    )


converters = [converter_for(kind) for kind in ("Widget", "Gadget", "Gizmo", "Sprocket")]
