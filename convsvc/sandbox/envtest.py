"""envtest's archives, for the platforms where conda-forge lacks etcd or the API server."""

import hashlib
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import httpx2

from convsvc.errors import ConvsvcError

VERSION = "1.34.1"
PROGRAMS = ("etcd", "kube-apiserver", "kubectl")
RELEASES = "https://github.com/kubernetes-sigs/controller-tools/releases/download"
# From envtest-releases.yaml in that repository.
SHA512 = {
    "darwin-amd64": (
        "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651"
        "b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0"
    ),
    "darwin-arm64": (
        "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffc"
        "af759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809"
    ),
    "linux-arm64": (
        "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63"
        "d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903"
    ),
}


def install(platform: str, prefix: Path) -> None:
    """Put the programs in `prefix/bin`, if the archive has the pinned checksum."""
    url = f"{RELEASES}/envtest-v{VERSION}/envtest-v{VERSION}-{platform}.tar.gz"
    print(f"Fetching {url} (once)", file=sys.stderr)
    instead = "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kubectl"
    with tempfile.TemporaryFile(dir=prefix.parent) as download:
        try:
            with httpx2.stream("GET", url, follow_redirects=True, timeout=60) as response:
                if not response.is_success:
                    raise httpx2.HTTPError(f"HTTP {response.status_code}")
                download.writelines(response.iter_bytes())
        except httpx2.HTTPError as error:
            fix = f"check the network and run this again, or {instead}"
            raise ConvsvcError(f"cannot fetch {url}: {error}", fix=fix) from error
        download.seek(0)
        if hashlib.file_digest(download, "sha512").hexdigest() != SHA512[platform]:
            fix = f"check for a proxy that changes downloads, or {instead}"
            raise ConvsvcError(f"{url} does not have the pinned SHA-512", fix=fix)
        download.seek(0)
        (prefix / "bin").mkdir(parents=True)
        with tarfile.open(fileobj=download) as archive:
            for name in PROGRAMS:
                member = archive.extractfile(f"controller-tools/envtest/{name}")
                assert member
                with (prefix / "bin" / name).open("wb") as program:
                    shutil.copyfileobj(member, program)
                (prefix / "bin" / name).chmod(0o755)
