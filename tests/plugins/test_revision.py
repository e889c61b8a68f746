import json

import pytest

from convsvc.plugins import revision
from convsvc.plugins.loading import load_all
from tests.support.folders import write

SOURCE = """
from convsvc import Converter, Version
import _shared

converter = Converter("example.com/KIND", Version("v1"), Version("v2"))
"""
FILES = {
    "kiln.py": SOURCE.replace("KIND", "Kiln"),
    "wheel.py": SOURCE.replace("KIND", "Wheel"),
    "_shared.py": "FACTOR = 1\n",
}
SAMPLE = {"apiVersion": "example.com/v1", "kind": "Kiln", "metadata": {"name": "a"}}


def revisions(folder, files):
    write(folder, files)
    return {each.converter.kind: revision.of_files(each.files) for each in load_all([folder])}


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        pytest.param({}, set(), id="another folder"),
        pytest.param({"a.sample.json": json.dumps(SAMPLE)}, set(), id="a sample"),
        pytest.param({"kiln.py": FILES["kiln.py"] + "# new\n"}, {"Kiln"}, id="one source"),
        pytest.param({"_shared.py": "FACTOR = 2\n"}, {"Kiln", "Wheel"}, id="a shared helper"),
    ],
)
def test_a_revision_changes_with_what_defines_the_converter(tmp_path, change, changed):
    before, after = revisions(tmp_path / "a", FILES), revisions(tmp_path / "b", FILES | change)
    assert {kind for kind in before if before[kind] != after[kind]} == changed


def test_a_folder_has_the_revision_of_the_config_map_that_filled_it(tmp_path):
    files = FILES | {"samples/a.YAML": "é", "README.md": "", ".hidden.py": ""}
    write(tmp_path, files)
    data = {name: text.encode() for name, text in files.items()}
    assert revision.of_folders([tmp_path]) == {str(tmp_path): revision.of_folder(data)}
    assert revision.of_folder(data | {"new.py": b""}) != revision.of_folder(data)
