"""Installing a package from conda-forge, with no conda on the machine."""

import asyncio
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from convsvc.errors import ConvsvcError
from convsvc.text import one_line

CHANNEL = "conda-forge"
# kubernetes-server asks for the kubelet and kube-proxy: 39 MB that a sandbox never runs.
_UNUSED = {"kubernetes-node"}


def install(package: str, version: str, prefix: Path) -> None:
    """Install into `prefix`, or do nothing if the channel has no such build for this machine."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass  # Stay in this thread, where Ctrl-C can stop the download.
    else:  # An async test is asking, and one thread cannot run two event loops.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(install, package, version, prefix).result()
    with tempfile.TemporaryDirectory(dir=prefix.parent, prefix="download-") as downloads:
        asyncio.run(_install(package, version, prefix, Path(downloads)))


async def _install(package: str, version: str, prefix: Path, downloads: Path) -> None:
    import rattler
    from rattler.exceptions import SolverError

    wanted = f"{package} {version}"
    try:
        records = await rattler.solve(
            [CHANNEL],
            [f"{package}=={version}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        unused = _UNUSED - {package}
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
    except SolverError:
        return
    except Exception as error:  # rattler's many errors share no base class.
        problem = f"cannot fetch {wanted} from {CHANNEL}: {one_line(str(error))}"
        fix = "check the network and run this again, or put the program in KUBEBUILDER_ASSETS"
        raise ConvsvcError(problem, fix=fix) from error
