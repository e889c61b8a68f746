"""The programs that a sandbox runs: pinned, and fetched once into the user's cache."""

import asyncio
import fcntl
import os
import platform
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from convsvc.errors import ConvsvcError
from convsvc.text import one_line

KUBERNETES_VERSION = os.environ.get("SANDBOX_KUBERNETES_VERSION") or "1.34.3"
CHANNEL = "conda-forge"
# For each program, the name and the version of the package that has it.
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
# kubernetes-server asks for the kubelet and kube-proxy: 39 MB that a sandbox never runs.
_UNUSED = {"kubernetes-node"}
_INSTEAD = "set KUBEBUILDER_ASSETS to a folder that holds {}, such as setup-envtest downloads"


def tool(name: str) -> Path:
    """Return the path of a program: from `KUBEBUILDER_ASSETS` if it is there, else the cache.

    Several processes may ask at once; one of them fetches.
    """
    if name not in _PACKAGES:
        raise ConvsvcError(f"the sandbox has no {name!r}; it has {', '.join(_PACKAGES)}")
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            problem = f"KUBEBUILDER_ASSETS is {assets}, which is not a folder"
            raise ConvsvcError(problem, fix="correct it, or unset it")
        if Path(assets, name).is_file():
            return Path(assets, name).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "convsvc"
    prefix = cache / "-".join([*_PACKAGES[name], platform.machine()])
    program, complete = prefix / "bin" / name, prefix / ".complete"
    if complete.exists() and program.exists():
        return program
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and program.exists()):
                shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted fetch left.
                _fetch(name, prefix)
                complete.touch()
    except OSError as error:
        fix = "set XDG_CACHE_HOME to a writable folder with 1 GB free"
        raise ConvsvcError(f"cannot keep {name} in {cache}: {error.strerror}", fix=fix) from error
    return program


def _fetch(name: str, prefix: Path) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass  # Stay in this thread, where Ctrl-C can stop the download.
    else:  # An async test is asking, and one thread cannot run two event loops.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_fetch, name, prefix).result()
    with tempfile.TemporaryDirectory(dir=prefix.parent, prefix="download-") as downloads:
        asyncio.run(_install(name, prefix, Path(downloads)))


async def _install(name: str, prefix: Path, downloads: Path) -> None:
    import rattler
    from rattler.exceptions import SolverError

    wanted = " ".join(_PACKAGES[name])
    try:
        records = await rattler.solve(
            [CHANNEL],
            ["==".join(_PACKAGES[name])],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        unused = _UNUSED - {_PACKAGES[name][0]}
        records = [record for record in records if record.name.normalized not in unused]
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Fetching {wanted} from {CHANNEL} ({megabytes:.0f} MB, once)", file=sys.stderr)
        await rattler.install(
            records,
            prefix,
            cache_dir=downloads / "packages",
            execute_link_scripts=False,
            show_progress=sys.stderr.isatty(),
        )
    except SolverError as error:
        problem = f"{CHANNEL} has no {wanted} for {platform.system()} on {platform.machine()}"
        raise ConvsvcError(problem, fix=_INSTEAD.format(name)) from error
    except Exception as error:  # rattler's many errors share no base class.
        fix = f"check the network and run this again, or {_INSTEAD.format(name)}"
        problem = f"cannot fetch {wanted} from {CHANNEL}: {one_line(str(error))}"
        raise ConvsvcError(problem, fix=fix) from error
