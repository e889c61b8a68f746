import pytest

import convsvc as cs
from convsvc.engine.stash.contents import paths_held
from convsvc.engine.stash.format import STASH
from tests.support.widgets import converter, stash_of, widget

DURATION, QUANTITY = cs.duration("spec.a", "go", "seconds"), cs.quantity("spec.a", "Mi")


@pytest.mark.parametrize(
    ("step", "value", "is_data"),
    [
        (DURATION, "5m", False),
        (DURATION, "500ms", True),
        (QUANTITY, "0.5Gi", False),
        (QUANTITY, "1000k", True),
        (cs.parse("spec.a", "json"), '{ "b": 1, "a": 2 }', False),
        (cs.parse("spec.a", "yaml"), "b:   [1]\na: 2", False),
        (cs.parse("spec.a", "yaml"), "a: 2  # why\n", True),
        (cs.parse("spec.a", "yaml"), "a: 1\n---\nb: 2\n", True),
        (cs.removed("spec.a"), "5m", True),
    ],
)
def test_a_spelling_is_told_from_data_with_or_without_its_mark(step, value, is_data):
    stash = stash_of(converter(step).convert(widget("v1", {"a": value}), "v2"))
    unmarked = {key: text.replace('"spelling":true', '"seen":""') for key, text in stash.items()}
    for each in (stash, unmarked):
        assert paths_held(each) == {"v1": ["spec.a"]}
        assert paths_held(each, spellings=False) == {"v1": ["spec.a"] * is_data}


def test_a_spelling_that_the_first_release_stashed_is_no_data():
    entry = '{"step":"duration","path":"spec.soak","value":"5m","was":"lgRj"}'
    stash = {STASH: f'{{"format":1,"kept":{{"v1":{{"v2":[{entry}]}}}}}}'}
    assert paths_held(stash, spellings=False) == {"v1": []}
    assert paths_held({STASH: stash[STASH].replace("5m", "6m")}, spellings=False) != {"v1": []}
