"""The programs that a sandbox runs: pinned, and fetched once into the user's cache."""

import fcntl
import os
import platform
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from convsvc.errors import ConvsvcError
from convsvc.sandbox import conda, envtest

_CHOSEN_VERSION = os.environ.get("SANDBOX_KUBERNETES_VERSION")
KUBERNETES_VERSION = _CHOSEN_VERSION or "1.34.3"
_CPU = platform.machine().replace("x86_64", "amd64").replace("aarch64", "arm64")
PLATFORM = f"{sys.platform}-{_CPU}"
# For each program, the name and the version of the conda-forge package that has it.
_PACKAGES = {
    "etcd": ("etcd", "3.4.16"),
    "kube-apiserver": ("kubernetes-server", KUBERNETES_VERSION),
    "kube-controller-manager": ("kubernetes-server", KUBERNETES_VERSION),
    "kube-scheduler": ("kubernetes-server", KUBERNETES_VERSION),
    "kubelet": ("kubernetes-node", KUBERNETES_VERSION),
    "kube-proxy": ("kubernetes-node", KUBERNETES_VERSION),
    "kubectl": ("kubernetes-client", KUBERNETES_VERSION),
    "helm": ("kubernetes-helm", "4.2.0"),
    "prometheus": ("prometheus", "2.34.0"),
    "go": ("go-nocgo", "1.26.3"),  # The build that needs no C compiler.
}
# What conda-forge turned out not to have. Asking again would download its index again.
_unbuilt: set[Path] = set()


class MissingProgram(ConvsvcError):
    """Nobody builds the program for this platform, and the user has none."""


def tool(name: str) -> Path:
    """Return the path of a program: from `KUBEBUILDER_ASSETS`, else a pinned build, else `PATH`."""
    if name not in _PACKAGES:
        raise ConvsvcError(f"the sandbox has no {name!r}; it has {', '.join(_PACKAGES)}")
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            problem = f"KUBEBUILDER_ASSETS is {assets}, which is not a folder"
            raise ConvsvcError(problem, fix="correct it, or unset it")
        if Path(assets, name).is_file():
            return Path(assets, name).absolute()
    package, version = _PACKAGES[name]
    chosen = version == _CHOSEN_VERSION
    if name in envtest.PROGRAMS and PLATFORM in envtest.SHA512 and not chosen:
        prefix = cache_folder() / f"envtest-{envtest.VERSION}-{PLATFORM}"
        return _fetch_once(prefix / "bin" / name, partial(envtest.install, PLATFORM))
    program = cache_folder() / f"{package}-{version}-{platform.machine()}" / "bin" / name
    if program not in _unbuilt:
        if _fetch_once(program, partial(conda.install, package, version)).exists():
            return program
        _unbuilt.add(program)
    problem = f"{conda.CHANNEL} has no {package} {version} for {PLATFORM}"
    if chosen:
        raise ConvsvcError(problem, fix="set SANDBOX_KUBERNETES_VERSION to a version that it has")
    if PLATFORM == "linux-amd64":  # It has every pinned version there, so the channel is at fault.
        raise ConvsvcError(problem, fix=f"check its mirror, or put {name} in KUBEBUILDER_ASSETS")
    if own := shutil.which(name):
        return Path(own).absolute()
    raise MissingProgram(problem, fix=f"put {name} on PATH, or in KUBEBUILDER_ASSETS")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "convsvc"


def _fetch_once(program: Path, install: Callable[[Path], None]) -> Path:
    """Install the package of `program` unless it is whole. Of several processes, one fetches."""
    prefix = program.parents[1]
    complete = prefix / ".complete"
    if complete.exists() and program.exists():
        return program
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and program.exists()):
                shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted fetch left.
                install(prefix)
                if program.exists():
                    complete.touch()
    except OSError as error:
        problem = f"cannot keep {program.name} in {prefix.parent}: {error.strerror}"
        fix = "set XDG_CACHE_HOME to a writable folder with 1 GB free"
        raise ConvsvcError(problem, fix=fix) from error
    return program
