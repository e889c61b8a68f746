"""The five laws, over random converters, objects and edits.

CONVSVC_LAW_CASES=10000 runs the full set. A case is one converter and one object, which goes to
every other version and is edited there.
"""

import json
import os
import re

import pytest

from convsvc.engine.compare import mistyped
from convsvc.engine.run import Run
from convsvc.engine.schema import normalise, prune
from convsvc.engine.stash.format import STASH
from convsvc.kube.values import copy, same
from tests.support.generated import PARSED, Family

CASES = int(os.environ.get("CONVSVC_LAW_CASES", "600"))
TOKEN = re.compile(r"<\d+(?:\[\d+\])*>")


class Case:
    def __init__(self, seed):
        self.family = Family(seed)
        self.random = self.family.random
        self.home = self.random.choice(self.family.converter.versions)
        self.original = self.written(self.family.object(self.home))

    def schema(self, obj):
        return self.family.schemas[obj["apiVersion"].rpartition("/")[2]]

    def written(self, obj):
        """The object as an API server holds it after a write: sorted, pruned and defaulted."""
        obj = normalise(obj, self.schema(obj)) if self.family.with_crd else obj
        return json.loads(json.dumps(obj, sort_keys=True))

    def convert(self, obj, to, run=None):
        return self.family.converter.convert(obj, to, run)

    def abroad(self):
        for version in self.family.converter.versions:
            if version != self.home:
                yield version, self.written(self.convert(self.original, version))

    def equal(self, a, b):
        return same(self.written(a), self.written(b))


def bare(obj):
    return {**obj, "metadata": {k: v for k, v in obj["metadata"].items() if k != "annotations"}}


def tokens(obj):
    return set(TOKEN.findall(json.dumps(obj["spec"])))


def places(value, schema):
    """Yield each (container, key, schema) in a value."""
    if schema == PARSED:
        return
    keys = range(len(value)) if type(value) is list else value if type(value) is dict else ()
    for key in keys:
        below = schema.get("items") or schema.get("additionalProperties")
        below = below or schema["properties"].get(key)
        if key != "id" and below:
            yield value, key, below
            yield from places(value[key], below)


def spec_places(case, obj):
    return list(places(obj["spec"], case.schema(obj)["properties"]["spec"]))


def strays(value, owners=frozenset()):
    """Yield the tokens that stand in an item other than their own."""
    if type(value) is dict:
        owners |= {value["id"]} if "id" in value else set()
        for key, child in value.items():
            yield from strays(child, owners | {key})
    elif type(value) is list:
        for item in value:
            yield from strays(item, owners)
    elif type(value) is str and TOKEN.fullmatch(value):
        yield from [value][: not owners.issuperset(re.findall(r"\[\d+\]", value))]


def round_trip_is_exact(case):
    for version, there in case.abroad():
        run = Run()
        back = case.convert(there, case.home, run)
        assert case.equal(back, case.original)
        assert run.stash_dropped == 0
        # Also by way of any third version.
        third = case.random.choice(case.family.converter.versions)
        detour = case.convert(case.written(case.convert(there, third)), case.home)
        assert case.equal(bare(detour), case.original), (version, third)


def results_suit_the_target(case):
    for version, _ in case.abroad():
        result = case.convert(case.original, version)
        assert not list(mistyped(result, case.schema(result))) or not case.family.with_crd
        assert tokens(prune(result, case.schema(result))) == tokens(result)


def a_changed_value_shows_and_nothing_else_changes(case):
    for _, there in case.abroad():
        if visible := sorted(tokens(there)):
            old = case.random.choice(visible)
            new = old.replace("<", "<999")
            edited = {**there, "spec": json.loads(json.dumps(there["spec"]).replace(old, new))}
            run = Run()
            back = case.convert(edited, case.home, run)
            assert new in tokens(back)
            assert old not in tokens(back)
            expected = json.loads(json.dumps(case.original).replace(old, new))
            assert case.equal(bare(back), expected) or run.stash_dropped


def any_edit_wins(case):
    for version, there in case.abroad():
        edited = copy(there)
        for _ in range(case.random.randint(1, 3)):
            if found := spec_places(case, edited):
                holder, key, schema = case.random.choice(found)
                if case.random.random() < 0.5:
                    del holder[key]
                else:
                    holder[key] = case.family.value(schema)
        edited = case.written(edited)
        back = case.written(case.convert(edited, case.home))
        assert not (tokens(there) - tokens(edited)) & tokens(back)
        assert case.equal(bare(case.convert(back, version)), bare(edited))


def kept_values_follow_their_items(case):
    for _, there in case.abroad():
        edited = copy(there)
        lists = [
            (holder[key], schema["items"])
            for holder, key, schema in spec_places(case, edited)
            if "id" in schema.get("items", {}).get("properties", ()) and holder[key]
        ]
        if not lists:
            continue
        items, schema = case.random.choice(lists)
        deleting = case.random.random() < 0.4
        if deleting:
            del items[case.random.randrange(len(items))]
        else:
            items.insert(case.random.randint(0, len(items)), case.family.value(schema))
        case.random.shuffle(items)
        back = case.convert(case.written(edited), case.home)
        # A list of one in the home version is a place, not an item, so a value may change hands.
        if not re.search(r"\b(un)?wrap\(", repr(case.family.steps)):
            assert set(strays(back["spec"])) <= set(strays(edited["spec"])) | (
                tokens(back) - tokens(case.original)
            )
            assert deleting or tokens(back) >= tokens(case.original)


def the_stash_is_small_and_stable(case):
    for version, there in case.abroad():
        assert json.dumps(case.convert(case.original, version)) == json.dumps(
            case.convert(copy(case.original), version)
        )
        stash = there["metadata"].get("annotations", {}).get(STASH, "")
        again = case.convert(case.written(case.convert(there, case.home)), version)
        assert again["metadata"].get("annotations", {}).get(STASH, "") == stash
        if stash and not case.family.with_crd and version in case.family.steps[case.home][:1]:
            assert not set(TOKEN.findall(stash)) & tokens(there)


def unknown_fields_and_fragments_pass(case):
    odd = {"a": None, "b": False, "c": 0, "d": "", "e": [], "f": {}, "g": -(2**63)}
    for version, _ in case.abroad():
        obj = {**case.original, "other": odd, "spec": {**case.original["spec"], "other": odd}}
        result = case.convert(obj, version)
        assert same([result["other"], result["spec"]["other"]], [odd, odd])
        fragment = {"apiVersion": obj["apiVersion"], "kind": "Widget"}
        assert case.convert(fragment, version) == {**fragment, "apiVersion": result["apiVersion"]}


def a_forged_stash_does_no_harm(case):
    for _, there in case.abroad():
        if STASH not in there["metadata"].get("annotations", {}):
            continue
        stash = json.loads(there["metadata"]["annotations"][STASH])
        holder, key = case.random.choice(list(members(stash)))
        holder[key] = case.random.choice([None, True, 7, -1, "x", "spec", [], [[0, 1]], {"x": 1}])
        there["metadata"]["annotations"][STASH] = json.dumps(stash)
        there["spec"]["other"] = "mine"
        back = case.convert(there, case.home)
        assert back["spec"]["other"] == "mine"
        assert bare(back)["metadata"] == case.original["metadata"]
        assert not list(mistyped(back, case.schema(back))) or not case.family.with_crd


def members(value):
    keys = range(len(value)) if type(value) is list else value if type(value) is dict else ()
    for key in keys:
        yield value, key
        yield from members(value[key])


LAWS = [
    round_trip_is_exact,
    results_suit_the_target,
    a_changed_value_shows_and_nothing_else_changes,
    any_edit_wins,
    kept_values_follow_their_items,
    the_stash_is_small_and_stable,
    unknown_fields_and_fragments_pass,
    a_forged_stash_does_no_harm,
]


@pytest.mark.timeout(0)
@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.__name__)
def test_law(law):
    for seed in range(CASES):
        case = Case(seed)
        try:
            law(case)
        except Exception as error:
            error.add_note(f"seed {seed}: {case.family.steps}\n{case.original}")
            raise
