"""The five laws, each as a function that tests one generated case.

A case is one converter and one object, which goes to every other version and is edited there. The
stand-in for the API server is `kube.pruning`, which tests/e2e holds against a real one. For a
converter without `crd=` it is a server that keeps every field; test_limits.py has the other kind.
"""

import base64
import json
import os
import re
import zlib
from decimal import Decimal

from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.kube.pruning import prune, prune_and_default
from convsvc.kube.review import read_object
from convsvc.kube.schema import Schema
from convsvc.kube.values import ABSENT, descendants, value_at, with_value
from tests.support.generated import Family
from tests.support.widgets import counted, stash_of, without_stash

TOKEN = re.compile(r"<\d+(?:\[\d+\])*>")


def number(text):
    """Read a number as the API server does: as an int64 if it is one, and else as a float."""
    value = int(text) if text.lstrip("-").isdigit() else float(text)
    value = value if -(2**63) <= value < 2**63 else float(value)
    return int(Decimal(repr(value))) if value == int(value) else value


def canonical(value):
    """Write a value as the API server would, so that `==` tells `true` from `1`."""
    return json.dumps(
        json.loads(json.dumps(value), parse_int=number, parse_float=number), sort_keys=True
    )


class Case:
    def __init__(self, seed, covered=False):
        self.family = Family(seed, covered)
        self.random = self.family.random
        self.converter = self.family.converter
        self.schemas = {name: Schema(raw, root=True) for name, raw in self.family.schemas.items()}
        self.home = self.random.choice(self.converter.versions)
        self.original = self.written(self.family.object(self.home))
        self.abroad = {
            version: self.written(self.convert(self.original, version))
            for version in self.converter.versions
            if version != self.home
        }
        self.state = self.random.getstate()

    def schema(self, obj):
        return self.schemas[obj["apiVersion"].rpartition("/")[2]]

    def written(self, obj):
        """Return the object as an API server holds it after a write."""
        obj = prune_and_default(obj, self.schema(obj)) if self.family.with_crd else obj
        return json.loads(canonical(obj))

    def convert(self, obj, to, converter=None, **options):
        """Convert an object as a worker does. Of it, nothing may be dropped or stranded."""
        raw, stats = read_object(json.dumps(obj).encode()), ConvertStats()
        data = (converter or self.converter).convert_raw(raw, to, ConvertOptions(**options), stats)
        assert (stats.stash_dropped, stats.stash_stranded) == (0, 0)
        return json.loads(data)

    def assert_equal(self, a, b):
        a, b = self.written(a), self.written(b)
        assert a == b
        assert json.dumps(a) == json.dumps(b)

    def places(self, obj):
        """Return the path and the raw schema of each value in `spec`."""
        found = [(("spec", *path), None) for path, _ in descendants(obj["spec"])]
        found = [(path, self.schema(obj).at(path)) for path, _ in found if path[-1] != "id"]
        return [(path, schema.raw) for path, schema in found if schema and schema.type]


def tokens(obj):
    return set(TOKEN.findall(json.dumps(obj["spec"])))


def stash_text(obj):
    """Return all of a stash as one text, with its compressed parts expanded."""
    text = json.dumps([json.loads(text or "0") for text in stash_of(obj).values()])
    packed = re.findall(r'"zlib": "([^"]*)"', text)
    return text + "".join(zlib.decompress(base64.b64decode(part)).decode() for part in packed)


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
    for there in case.abroad.values():
        case.assert_equal(case.convert(there, case.home), case.original)
        # Also after a write through any third version, and a read in it.
        third = case.written(case.convert(there, case.random.choice(case.converter.versions)))
        case.assert_equal(case.convert(third, case.home), case.original)


def a_write_that_changes_nothing_stores_the_same_bytes(case):
    for version, stored in case.abroad.items():
        for client in case.converter.versions:
            sent = case.written(case.convert(stored, client))
            case.assert_equal(case.convert(sent, version), stored)


def results_suit_the_target(case):
    for version in case.abroad if case.family.with_crd else ():
        result = case.convert(case.original, version)
        assert case.schema(result).fits(result)
        assert prune(result, case.schema(result)) == result


def a_changed_value_shows_and_nothing_else_changes(case):
    for there in case.abroad.values():
        if visible := sorted(tokens(there)):
            old = case.random.choice(visible)
            new = old.replace("<", "<999")
            edited = {**there, "spec": json.loads(json.dumps(there["spec"]).replace(old, new))}
            expected = json.loads(json.dumps(case.original).replace(old, new))
            case.assert_equal(case.convert(edited, case.home), expected)


def any_edit_wins(case):
    for version, there in case.abroad.items():
        edited = there
        for _ in range(case.random.randint(1, 3)):
            if found := case.places(edited):
                path, schema = case.random.choice(found)
                deleted = case.random.random() < 0.5
                edited = with_value(edited, path, ABSENT if deleted else case.family.value(schema))
        edited = case.written(edited)
        back = case.written(case.converter.convert(edited, case.home))
        assert not (tokens(there) - tokens(edited)) & tokens(back)
        again = case.convert(back, version)
        case.assert_equal(without_stash(again), without_stash(edited))


def kept_values_follow_their_items(case):
    for there in case.abroad.values():
        lists = [
            (path, schema["items"])
            for path, schema in case.places(there)
            if "id" in schema.get("items", {}).get("properties", ()) and value_at(there, path)
        ]
        # Where a version has a single value for the list, that value is a place and not an item.
        lists = [(path, items) for path, items in lists if items["title"] not in case.family.single]
        if not lists:
            continue
        path, schema = case.random.choice(lists)
        items, deleted = list(value_at(there, path)), None
        if case.random.random() < 0.4:
            deleted = items.pop(case.random.randrange(len(items)))["id"]
        else:
            items.insert(case.random.randint(0, len(items)), case.family.value(schema))
        case.random.shuffle(items)
        edited = case.written(with_value(there, path, items))
        back = case.converter.convert(edited, case.home)
        assert not set(strays(back["spec"])) & tokens(case.original)
        survivors = {t for t in tokens(case.original) if deleted is None or deleted not in t}
        assert tokens(back) & tokens(case.original) == survivors


def the_stash_is_small_and_stable(case):
    def shuffled(value):
        if type(value) is dict:
            return {k: shuffled(value[k]) for k in case.random.sample(list(value), len(value))}
        return [shuffled(item) for item in value] if type(value) is list else value

    for version, there in case.abroad.items():
        if not case.family.stashes_whole:  # See test_limits.py.
            assert not set(TOKEN.findall(stash_text(there))) & tokens(there)
        assert stash_of(case.convert(shuffled(case.original), version)) == stash_of(there)


def the_shortcuts_for_exact_steps_and_undecoded_fields_change_nothing(case):
    for version, there in case.abroad.items():
        for obj, to in ((case.original, version), (there, case.home)):
            assert case.convert(obj, to, trust_exact=False) == case.convert(obj, to)
            assert case.converter.convert(obj, to) == case.convert(obj, to)


def unknown_fields_and_fragments_pass(case):
    odd = {"a": None, "b": False, "c": 0, "d": "", "e": [], "f": {}, "g": -(2**63)}
    for version in case.abroad:
        obj = {**case.original, "other": odd, "spec": {**case.original["spec"], "other": odd}}
        result = case.convert(obj, version)
        assert canonical([result["other"], result["spec"]["other"]]) == canonical([odd, odd])
        fragment = {"apiVersion": obj["apiVersion"], "kind": "Widget"}
        assert case.convert(fragment, version) == {**fragment, "apiVersion": result["apiVersion"]}


def a_forged_stash_does_no_harm(case):
    for version, there in case.abroad.items():
        if not (stash := stash_of(there)):
            continue
        key = case.random.choice(sorted(stash))
        entry = json.loads(stash[key])
        paths = [
            ".".join(p) for p, _ in descendants(case.original) if all(type(k) is str for k in p)
        ]
        junk = [None, True, 7, -1, "x", "v1", "v2", [], [[0, 1]], {"x": 1}, {"value": "x"}]
        for _ in range(case.random.randint(1, 2)):
            place = case.random.choice([path for path, _ in descendants(entry)])
            forged = case.random.choice(paths if place[-1] == "path" else junk)
            entry = with_value(entry, place, forged)
        sent = with_value(there, ("metadata", "annotations", key), json.dumps(entry))
        back, stats = counted(case.converter, sent, case.home)
        envelope = {**without_stash(back), "spec": None}
        assert envelope == {**case.original, "spec": None}
        assert case.schema(back).fits(back) or not case.family.with_crd
        # A stranded entry is there to be restored by a later conversion. See test_limits.py.
        if not stats.stash_stranded:
            again = case.converter.convert(back, version)
            case.assert_equal(without_stash(again), without_stash(there))


def an_equivalent_converter_opens_the_stash(case):
    other = case.family.equivalent()
    for version, there in case.abroad.items():
        case.assert_equal(without_stash(case.convert(there, case.home, other)), case.original)
        theirs = case.written(case.convert(case.original, version, other))
        case.assert_equal(without_stash(case.convert(theirs, case.home)), case.original)


LAWS = [
    round_trip_is_exact,
    a_write_that_changes_nothing_stores_the_same_bytes,
    results_suit_the_target,
    a_changed_value_shows_and_nothing_else_changes,
    any_edit_wins,
    kept_values_follow_their_items,
    the_stash_is_small_and_stable,
    the_shortcuts_for_exact_steps_and_undecoded_fields_change_nothing,
    unknown_fields_and_fragments_pass,
    a_forged_stash_does_no_harm,
    an_equivalent_converter_opens_the_stash,
]


def seeds(count):
    first = int(os.environ.get("CONVSVC_LAW_SEED", 0))
    return range(first, first + int(os.environ.get("CONVSVC_LAW_CASES", count)))


def failures(seed, laws=LAWS, make_case=Case):
    """Yield each law that a case breaks, with the error."""
    try:
        case = make_case(seed)
    except Exception as error:
        yield laws[0], error, f"seed {seed}"
        return
    for law in laws:
        case.random.setstate(case.state)
        try:
            law(case)
        except Exception as error:
            yield law, error, f"seed {seed}:\n{case.family}\n{case.original}"


def raise_smallest(found, law):
    """Fail with the smallest of the cases that break a law."""
    if broken := [(error, case) for which, error, case in found if which is law]:
        error, case = min(broken, key=lambda failure: len(failure[1]))
        error.add_note(f"{len(broken)} cases fail. The smallest is {case}")
        raise error
