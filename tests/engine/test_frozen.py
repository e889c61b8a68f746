"""Clusters and backups hold these stashes. Never write a sample again; add one for a new format."""

import json
from pathlib import Path

import pytest

from convsvc.engine.stash import format1
from tests.support import frozen
from tests.support.widgets import counted, stash_of, without_stash

FILES = {n: Path(__file__).with_name("frozen") / f"stash-format-{n}.json" for n in (1, 2)}
SAMPLES = [
    pytest.param(name, sample, id=f"format {number}, {name}")
    for number, file in FILES.items()
    for name, sample in json.loads(file.read_text()).items()
]


def converter_for(name):
    return frozen.with_crd() if "CRD" in name else frozen.without_crd()


@pytest.mark.parametrize(("name", "sample"), SAMPLES)
def test_a_frozen_stash_opens(name, sample):
    original = sample["original"]
    result, stats = counted(converter_for(name), sample["stored"], original["apiVersion"])
    assert (without_stash(result) if "parent" in name else result) == original
    assert (stats.stash_dropped, stats.stash_stranded) == (0, 0)


def test_the_samples_of_format_1_have_every_kind_of_entry():
    samples = json.loads(FILES[1].read_text()).values()
    text = "".join(text for sample in samples for text in stash_of(sample["stored"]).values())
    records = format1.OldEntry, format1.OldItems, format1.OldItem, format1.OldExtra
    members = {name for record in records for name in record.__struct_fields__} | {"zlib"}
    assert {name for name in members if f'"{name}":' not in text} == set()
    assert '"step":"parent"' in text


def test_keys_and_revisions_are_still_computed_alike():
    """If they were not, an upgrade would change every stashed object at its next write."""
    name = "with a CRD"
    sample = json.loads(FILES[2].read_text())[name]
    assert converter_for(name).convert(sample["original"], "v3") == sample["stored"]
