"""The findings that an author may mean: each is planted, then accepted, then mended."""

import pytest

import convsvc
from convsvc import Converter, Version, added, duration, each, move, removed, retype, transform
from convsvc.authoring.check.report import as_text
from convsvc.kube.crd import Crd
from tests.support.checking import check, checker_for, sample, summary, widget
from tests.support.schemas import INTEGER, TEXT, crd_of, enum, fields, list_of, map_of

EITHER = {"x-kubernetes-int-or-string": True}
PAIR = {**fields(name=TEXT, value=TEXT), "required": ["name"]}
HOLD = {**TEXT, "pattern": "^[0-9]{1,4}m?s$"}
SECONDS = {**INTEGER, "minimum": 0, "maximum": 9999}
KEYED = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
POTTERS = list_of(TEXT, description="Who may open the door.")
DOOR = fields(potters=POTTERS), fields(access=fields(users=POTTERS))
PLANTED = {
    "a move written as removed and added": (
        (*DOOR, removed("spec.potters"), added("spec.access")),
        ("failure", "moved", "spec.potters"),
    ),
    "a move that a function leaves to the stash": (
        (*DOOR, transform("spec", up=lambda spec: {}, down=lambda spec: {})),
        ("failure", "moved", "spec.potters"),
    ),
    "a field of both versions that a function leaves to the stash": (
        (
            fields(a=TEXT),
            fields(a=TEXT),
            transform("spec", up=lambda spec: {}, down=lambda spec: {}),
        ),
        ("failure", "moved", "spec.a"),
    ),
    "a rename in a list's items": (
        (
            fields(a=list_of(fields(name=TEXT, ventSpeed=INTEGER))),
            fields(a=list_of(fields(name=TEXT, vent=fields(speed=INTEGER)))),
            each("spec.a", removed("ventSpeed"), added("vent")),
        ),
        ("failure", "moved", "spec.a[].ventSpeed"),
    ),
    "a rounded duration": (
        (fields(a=HOLD), fields(a=SECONDS), duration("spec.a", "go", "seconds")),
        ("warning", "inexact", "spec.a"),
    ),
    "an entry with no value": (
        (
            fields(a=list_of(PAIR, **KEYED)),
            fields(a=map_of(TEXT)),
            convsvc.to_map("spec.a", key="name", value="value"),
        ),
        ("warning", "inexact", "spec.a"),
    ),
    "a bound": (
        (fields(a=list_of(INTEGER)), fields(a=list_of({**INTEGER, "minimum": 1}))),
        ("warning", "narrower", ""),
    ),
    "a refusal": (
        (
            fields(a=TEXT),
            fields(b=INTEGER),
            retype("spec.a", str, int),
            move("spec.a", to="spec.b"),
        ),
        ("warning", "refused", "spec.a"),
    ),
    "text in an integer field": (
        (fields(a=INTEGER), fields(a=EITHER)),
        ("failure", "type", "spec.a"),
    ),
}


@pytest.mark.parametrize(("case", "expected"), PLANTED.values(), ids=PLANTED)
def test_a_finding_names_the_entry_that_accepts_it(case, expected):
    outcome = check(widget(*case), examples=5)
    [finding] = [one for one in outcome.findings if one.rule == expected[1]]
    assert expected in summary(outcome)
    assert not outcome.passes(strict=True)
    assert outcome.passes(strict=False) == (expected[0] == "warning")
    assert f'Or add to `accept`: "{finding.accept[0]}"' in as_text(outcome)

    entries = [entry for one in outcome.findings for entry in one.accept]
    accepted = check(widget(*case, accept=entries), examples=5)
    assert (accepted.findings, accepted.accepted) == ([], entries)


def test_a_move_is_no_finding_and_nor_are_two_fields_that_share_only_their_type():
    assert check(widget(*DOOR, move("spec.potters", to="spec.access.users"))).findings == []
    steps = removed("spec.fuel"), added("spec.owner")
    assert check(widget(fields(fuel=TEXT), fields(owner=TEXT), *steps), examples=0).findings == []


@pytest.mark.parametrize("path", ["spec.a.x", "spec.b.x", "spec.b"])
def test_an_entry_takes_either_versions_path_and_hides_no_other_finding(path):
    bounded = {**INTEGER, "minimum": 1}
    older, newer = fields(a=fields(x=INTEGER), c=INTEGER), fields(b=fields(x=bounded), c=bounded)
    converter = widget(older, newer, move("spec.a", to="spec.b"), accept=[f"narrower {path}"])
    [finding] = check(converter, examples=2).findings
    assert finding.details == ["spec.c: has minimum 1"]


@pytest.mark.parametrize(
    "entry",
    ["narrower spec.a", "moved spec.a", "inexact spec.a", "doubtful spec.z", "refused", "unproven"],
)
def test_an_entry_that_matches_nothing_is_a_warning(entry):
    outcome = check(widget(fields(a=TEXT), fields(a=TEXT), accept=[entry]), examples=2)
    assert summary(outcome) == [("warning", "stale", "")]
    assert repr(entry) in outcome.findings[0].problem


def test_an_entry_is_not_stale_while_its_rule_has_not_run_or_the_guard_may_need_it():
    entries = ["webhook spec.a", "changed spec.a", "refused spec.a", "inexact spec.a"]
    step = duration("spec.a", "go", "seconds")
    converter = widget(fields(a=HOLD), fields(a=SECONDS), step, accept=entries)
    assert [one for one in check(converter, examples=0).findings if one.rule == "stale"] == []


def test_an_entry_for_the_guard_is_stale_if_no_version_has_its_path():
    step = duration("spec.a", "go", "seconds")
    converter = widget(fields(a=HOLD), fields(a=SECONDS), step, accept=["inexact spec.a.b"])
    assert ("warning", "stale", "") in summary(check(converter, examples=0))


def test_another_crd_does_not_make_an_entry_stale():
    converter = widget(fields(a=TEXT), fields(a=TEXT), accept=["unproven", "narrower spec.a"])
    assert check(converter, examples=1, live=True).findings == []


def test_a_stored_value_of_the_wrong_type_fails_where_it_is_served():
    checker = checker_for(widget(fields(a=TEXT), fields(b=TEXT), move("spec.a", to="spec.b")))
    checker.examine(sample(a=5), "live object", "default/old")
    assert summary(checker.outcome) == [("failure", "type", "spec.b")]


def test_no_entry_accepts_the_refusal_of_a_sample_or_a_step_that_writes_the_wrong_type():
    schemas, accept = (fields(a=TEXT), fields(a=INTEGER)), ["refused spec.a", "type spec.a"]
    refusing = widget(*schemas, retype("spec.a", str, int), accept=accept)
    assert summary(check(refusing, sample(a="x"), examples=0)) == [("failure", "refused", "spec.a")]
    mistyping = widget(*schemas, transform("spec.a", up=str, down=str), accept=accept)
    assert summary(check(mistyping, examples=1)) == [("failure", "type", "spec.a")]


@pytest.mark.parametrize(
    ("older", "newer", "value", "shown"),
    [
        pytest.param(EITHER, INTEGER, "50%", convsvc.ABSENT, id="text in an integer field"),
        pytest.param(EITHER, TEXT, 5, "5", id="a number in a text field"),
        pytest.param(list_of(INTEGER), list_of(INTEGER, minItems=1), [], convsvc.ABSENT, id="[]"),
        pytest.param(enum("gas", "coal"), enum("gas"), "coal", "gas", id="a dropped enum value"),
    ],
)
def test_the_step_that_a_finding_names_mends_it(older, newer, value, shown):
    schemas = fields(shelves=list_of(fields(a=older))), fields(shelves=list_of(fields(a=newer)))
    [finding] = check(widget(*schemas), examples=2).findings
    [step] = eval(finding.fix.splitlines()[-1], vars(convsvc).copy())
    mended = widget(*schemas, step)
    assert check(mended, examples=5).findings == []
    there = mended.convert(given := sample(shelves=[{"a": value}]), "v2")
    assert there["spec"]["shelves"][0].get("a", convsvc.ABSENT) == shown
    assert mended.convert(there, "v1") == given


def test_what_each_version_never_sees_is_listed_by_its_own_paths():
    def without_note(door):
        return {name: value for name, value in door.items() if name != "note"}

    first = fields(a=list_of(fields(x=INTEGER)), door=fields(note=TEXT, size=TEXT))
    second = fields(b=list_of(fields()), door=fields(size=TEXT))
    third = fields(b=list_of(fields()), door=fields(size=TEXT), c=TEXT)
    steps = [
        move("spec.a", to="spec.b"),
        each("spec.b", removed("x")),
        transform("spec.door", up=without_note),
        transform("spec.door.size", up=str.upper),
    ]
    versions = Version("v1"), Version("v2", *steps), Version("v3", added("spec.c"))
    crd = Crd.parse(crd_of(first, second, third))
    outcome = check(Converter("example.com/Widget", *versions, crd=crd), examples=5)
    assert outcome.unseen == {"v2": {"v1": ["spec.a[].x", "spec.door.note"], "v3": ["spec.c"]}}
    assert "  v2 never sees these fields of v3: spec.c\n" in as_text(outcome)
