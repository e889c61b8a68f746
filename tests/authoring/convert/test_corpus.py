import re

import pytest

from convsvc.authoring.convert.manifest import ConvertedFile
from convsvc.authoring.convert.target import TargetVersion
from convsvc.authoring.files import InputFile
from convsvc.plugins.loading import load_all, registry_of
from convsvc.yaml.codec import load


@pytest.mark.parametrize(
    "folder", ["subnetwork", "cronjob", "authproxyworkload", "spo", "otelcollector"]
)
def test_published_examples_keep_their_layout_there_and_back(corpus, folder):
    registry = registry_of(one.converter for one in load_all([], bundled=True))
    examples = corpus / folder / "examples"
    versions = {path.name for path in examples.iterdir()}
    for path in examples.glob("*/*.yaml"):
        text, (other,) = path.read_text(), versions - {path.parent.name}
        there = ConvertedFile(InputFile(path, text.encode()), TargetVersion(registry, other))
        back = ConvertedFile(
            InputFile(path, there.after.encode()), TargetVersion(registry, path.parent.name)
        )
        assert there.changed
        assert not [note for note in there.notes + back.notes if "afresh" in note]
        assert load(back.after)["metadata"] == load(text)["metadata"]
        assert all(comment in back.after for comment in re.findall(r"(?m)^#.*", text))
