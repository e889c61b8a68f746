"""The guard's rules, each as a function that tests one generated case of laws.py.

What a write should do is what it does with no guard, when a client that keeps the stash sends it.
"""

import json
from contextlib import suppress

import pytest

from convsvc.engine.guard.refusal import WriteRefusedError
from convsvc.engine.guard.write import GuardedWrite
from convsvc.engine.options import ConvertOptions
from convsvc.errors import ConversionError
from convsvc.kube.values import ABSENT, descendants, with_value
from tests.support.generated import LIVE
from tests.support.laws import TOKEN, stash_text, tokens
from tests.support.widgets import counted, stash_of, without_stash


def admit(converter, new, old=None, *, mutate=True, may_write_status=True):
    """Return an object as the two webhooks leave it, or raise WriteRefusedError."""

    def convert(obj, to, quarantine, stats):
        return converter.convert(obj, to, ConvertOptions(quarantine=quarantine), stats)

    def write():
        return GuardedWrite(converter.guarded, new, old, convert, convert)

    if mutate and (changes := write().metadata_to_replace()):
        new = with_value(new, ("metadata", "annotations"), changes["annotations"] or ABSENT)
        assert not write().metadata_to_replace(), "a second call must change nothing"
    write().check(may_write_status=may_write_status)
    return new


def stored_objects(case):
    """Yield the object in each version, as a client reads it there."""
    original = with_value(case.original, ("metadata",), {"name": "w", **LIVE})
    for version in case.converter.versions:
        yield case.written(case.convert(original, version))


def edited(case, obj):
    for _ in range(case.random.randint(1, 3)):
        if found := case.places(obj):
            path, schema = case.random.choice(found)
            deleted = case.random.random() < 0.4
            obj = with_value(obj, path, ABSENT if deleted else case.family.value(schema))
    return case.written(obj)


def views(case, obj):
    converted = (case.converter.convert(obj, version) for version in case.converter.versions)
    return [case.written(without_stash(view)) for view in converted]


def honestly(case, new, old):
    """Admit a write that forges nothing. Return None if its content is rightly refused."""
    try:
        return admit(case.converter, new, old)
    except WriteRefusedError as error:
        refusal = error
    assert all([refusal.path, refusal.problem, refusal.fix])
    if refusal.why == "doubtful":
        kept = with_value(new, ("metadata",), old["metadata"])
        assert counted(case.converter, kept, refusal.to_version)[1].stash_dropped
    elif refusal.why == "unconvertible":
        with pytest.raises(ConversionError):
            views(case, new)
    else:  # A value that is rounded does not come back without its stash.
        assert refusal.why == "inexact", refusal
        there = without_stash(case.converter.convert(new, refusal.to_version))
        assert views(case, there) != views(case, new)
    return None


def an_update_has_the_same_result_with_the_old_stash_none_or_a_renewed_one(case):
    for old in stored_objects(case):
        new = edited(case, old)
        if (admitted := honestly(case, new, old)) is None:
            assert honestly(case, without_stash(new), old) is None
            continue
        assert views(case, admitted) == views(case, new)
        assert admit(case.converter, without_stash(new), old) == admitted
        # Server-side apply converts the object to its other managers' versions and back.
        other = case.converter.convert(new, case.random.choice(case.converter.versions))
        renewed = stash_of(case.converter.convert(other, old["apiVersion"]))
        applied = with_value(new, ("metadata", "annotations"), renewed or ABSENT)
        assert admit(case.converter, applied, old) == admitted


def a_value_that_no_version_shows_is_in_no_annotation(case):
    for old in stored_objects(case):
        if admitted := honestly(case, edited(case, old), old):
            shown = set().union(*map(tokens, views(case, admitted)))
            assert set(TOKEN.findall(stash_text(admitted))) <= shown


def a_forged_stash_is_refused_or_changes_nothing(case):
    for old in stored_objects(case):
        if not (stash := stash_of(old)):
            continue
        key = case.random.choice(sorted(stash))
        entry = json.loads(stash[key])
        junk = [None, True, 7, "<666>", "v1", "v2", [], {"x": 1}, {"value": "<666>"}, ABSENT]
        place = case.random.choice([path for path, _ in descendants(entry)])
        text = json.dumps(with_value(entry, place, case.random.choice(junk)))
        sent = with_value(old, ("metadata", "annotations", key), text)
        for mutate in (True, False):
            with suppress(WriteRefusedError):
                admitted = admit(case.converter, sent, old, mutate=mutate)
                assert views(case, admitted) == views(case, old)
                assert '"value": "<666>"' not in stash_text(admitted)


def an_exported_object_can_be_created_again(case):
    for old in stored_objects(case):
        assert honestly(case, old, None) in (old, None)


GUARD_LAWS = [
    an_update_has_the_same_result_with_the_old_stash_none_or_a_renewed_one,
    a_value_that_no_version_shows_is_in_no_annotation,
    a_forged_stash_is_refused_or_changes_nothing,
    an_exported_object_can_be_created_again,
]
