import os

import pytest

from convsvc.errors import UsageError
from convsvc.plugins.discovery import discover, discover_files, fingerprint
from tests.support.folders import mount_config_map, write

YAML = "apiVersion: convsvc/v1\nkind: Converter\n"


def names(folder):
    return [os.path.relpath(source.name, folder) for source in discover_files([folder])]


def test_a_folder_gives_its_converters_and_runs_none(tmp_path):
    loaded = {
        "a.py": "raise SystemExit",
        "b.yaml": YAML,
        "broken.yml": "kind: 'Converter'\n  oops: [",
        "deep/er/c.py": "",
        "misspelt.yaml": "apiVersion: convsvc/v1\nkind: Convertor\n",
    }
    left_alone = {
        **dict.fromkeys(["_helper.py", "__init__.py", "test_a.py", "conftest.py", "_lib/x.py"], ""),
        **dict.fromkeys([".hidden.py", ".git/x.py", "env/pyvenv.cfg", "env/lib/x.py"], ""),
        **dict.fromkeys(["README.md", "samples/x.yaml", "x.sample.yaml", "b.yaml.bak"], YAML),
        "crd.yaml": "kind: CustomResourceDefinition\n",
    }
    write(tmp_path, loaded | left_alone)
    assert names(tmp_path) == list(loaded)


def test_a_file_that_is_named_is_taken_whatever_its_name(tmp_path):
    write(tmp_path, {"_a.py": "", "b.json": ""})
    sources = discover_files([tmp_path / "_a.py", tmp_path / "b.json"])
    assert [(source.form, source.named) for source in sources] == [("python", True), ("yaml", True)]


def test_a_file_that_is_reached_twice_is_found_once(tmp_path):
    write(tmp_path, {"a.py": ""})
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(discover_files([tmp_path, tmp_path / "a.py", tmp_path / "loop"])) == 1


def test_a_config_map_gives_each_file_once_and_its_update_shows(tmp_path):
    files = {"a.py": "", "sub/b.yaml": YAML}
    mount_config_map(tmp_path, files)
    before = fingerprint([tmp_path])
    assert names(tmp_path) == list(files)
    assert fingerprint([tmp_path]) == before
    mount_config_map(tmp_path, files | {"a.py": "# new"})
    assert fingerprint([tmp_path]) != before


@pytest.mark.parametrize("given", ["", "a.py"], ids=["folder", "file"])
@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("a.py", True),
        ("_helper.py", True),
        ("crd.yaml", True),
        ("samples/one.yaml", True),
        ("serve.log", False),
        (".#a.py", False),
    ],
)
def test_the_fingerprint_follows_what_a_converter_may_read(tmp_path, given, file, counts):
    write(tmp_path, {"a.py": ""})
    before = fingerprint([tmp_path / given])
    write(tmp_path, {file: "# changed"})
    assert (fingerprint([tmp_path / given]) != before) == counts


def test_a_missing_path_is_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read converters at .*nowhere: No such file"):
        discover([tmp_path / "nowhere"])
    assert fingerprint([tmp_path / "nowhere"])  # A reload reports it; the poll must not raise.


def test_bundled():
    assert [source.name for source in discover_files([], bundled=True)] == [
        "bundled/authproxyworkload/converter.py",
        "bundled/cronjob/converter.py",
        "bundled/opentelemetrycollector/converter.py",
        "bundled/profilerecording/converter.yaml",
        "bundled/subnetwork/converter.py",
    ]
