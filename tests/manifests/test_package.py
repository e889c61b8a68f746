import runpy
import shutil
import tomllib

import pytest

from tests.support.chart import CHART, MANIFESTS, REPOSITORY, VARIANTS, documents, helm, one, pod_of

VERSION = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
TAG, REGISTRY = f"v{VERSION}", "registry.example.com:5000/team"


@pytest.fixture
def package(tmp_path):
    """The script's function, in a copy of the files that it reads."""
    shutil.copytree(CHART, tmp_path / "manifests/chart")
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    return runpy.run_path(shutil.copy(MANIFESTS / "package.py", tmp_path / "manifests"))["package"]


def test_the_packaged_chart_runs_the_published_image(package, tmp_path):
    package(TAG, REGISTRY, tmp_path)
    chart = tmp_path / f"convsvc-{VERSION}.tgz"
    found = documents(helm("template", "convsvc", chart, *VARIANTS["monitoring"]))
    pods = [pod_of(each) for each in found if each["kind"] in ("Deployment", "Job")]
    assert {pod["containers"][0]["image"] for pod in pods} == {f"{REGISTRY}/convsvc:{VERSION}"}
    assert one(found, "PrometheusRule")["spec"]["groups"]


@pytest.mark.parametrize(
    ("file", "key", "named"),
    [
        ("pyproject.toml", 'version = "', "the version in pyproject.toml"),
        ("manifests/chart/Chart.yaml", "version: ", "the chart's version"),
        ("manifests/chart/Chart.yaml", "appVersion: ", "the chart's appVersion"),
    ],
)
def test_a_version_that_differs_from_the_tag_is_refused(package, tmp_path, file, key, named):
    path = tmp_path / file
    path.write_text(path.read_text().replace(f"\n{key}{VERSION}", f"\n{key}0.0.1"))
    with pytest.raises(SystemExit, match=f"TAG is '{TAG}', but {named} is 0.0.1. Fix"):
        package(TAG, REGISTRY, tmp_path)


@pytest.mark.parametrize("registry", ["", "/team", "https://example.com", "example.com/Team"])
def test_a_registry_that_no_image_can_have_is_refused(package, tmp_path, registry):
    with pytest.raises(SystemExit, match="REGISTRY is"):
        package(TAG, registry, tmp_path)
