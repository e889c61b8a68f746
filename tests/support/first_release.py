"""Release 0.1.0, taken from Git, converting for generated converters in a process of its own."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

COMMIT = "27ad9bf"
ROOT = Path(__file__).parents[2]
_SERVE = """
import functools, json, sys
from convsvc.engine.errors import ConvsvcError
from generated import Family

family = functools.lru_cache(maxsize=1)(Family)
for line in sys.stdin:
    seed, obj, to = json.loads(line)
    try:
        print(json.dumps(family(seed, covered=True).converter.convert(obj, to)), flush=True)
    except ConvsvcError:
        print("null", flush=True)
"""


def is_in_history():
    if not shutil.which("git"):
        return False
    command = ["git", "cat-file", "-e", COMMIT]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


@contextmanager
def first_release(folder):
    """Yield a function of a seed, an object and a version, which gives None for a refusal."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "convsvc"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {"PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen(
        [sys.executable, "-c", _SERVE], cwd=folder, env=environment, **pipes
    ) as old:

        def convert(seed, obj, to):
            print(json.dumps([seed, obj, to]), file=old.stdin, flush=True)
            return json.loads(old.stdout.readline())

        yield convert
