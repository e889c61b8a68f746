"""The short way for flat models, against the general way."""

import enum
import random

import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    computed_field,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

import convsvc as cs
from convsvc.engine.steps import models
from convsvc.engine.steps.flat import flat_fields, flat_json


class Flat(BaseModel):
    name: str = "x"
    size: int = 1
    on: bool = False


class Required(BaseModel):
    size: int = Field(ge=0, description="How many.")
    name: str | None = None
    note: str | None = "n"


class Wider(Flat):
    more: int = 0


class Retyped(BaseModel):
    size: bool = True
    on: int = 0
    other: str = ""


class Strict(Flat, strict=True, frozen=True):
    pass


class Assigning(Flat, validate_assignment=True):
    pass


class Validated(Flat):
    @field_validator("name")
    @classmethod
    def upper(cls, name):
        return name.upper()


class Checked(Flat):
    @model_validator(mode="after")
    def grown(self):
        self.size += 1
        return self


class Serialized(Flat):
    @field_serializer("size")
    def doubled(self, size):
        return [size, size]


class Replaced(Flat):
    @model_serializer
    def short(self):
        return {"name": "short"}


class Computed(Flat):
    @computed_field
    def label(self) -> str:
        return "label"


class Aliased(Flat):
    size: int = Field(1, alias="other")


class Excluded(Flat):
    size: int = Field(1, exclude=True)


class Made(Flat):
    size: int = Field(default_factory=lambda: 7)


class OddDefault(Flat):
    size: int = True


class Extra(Flat):
    model_config = ConfigDict(extra="allow")


class Private(Flat):
    _seen: int = PrivateAttr(0)


class Dumping(Flat):
    def model_dump(self, **options):
        return {**super().model_dump(**options), "more": 1}


class Initialised(Flat):
    def __init__(self, **fields):
        super().__init__(**{"size": 5, **fields})


class Fractional(Flat):
    size: float = 1


class Level(enum.IntEnum):
    ONE = 1


class Text(str):
    pass


FLAT = [Flat, Required, Wider, Retyped, Strict, Assigning]
OTHERS = [Validated, Checked, Serialized, Replaced, Computed, Aliased, Excluded, Made, OddDefault]
OTHERS += [Extra, Private, Dumping, Initialised, Fractional, RootModel[dict]]
USUAL = {
    "name": ["x", "y", "", "é"],
    "size": [0, 1, 2, 2**63, 10**30, "1", 1.0, True],
    "on": [True, False, 0, 1, "true"],
    "note": ["n", None],
    "more": [0, 3],
    "other": ["", "1", {"a": [None]}],
}
ODD_JSON = [None, True, 1, -1, 1.5, "x", [], {}]
ODD_PYTHON = [*ODD_JSON, Level.ONE, Text("x"), "\ud800", b"x", float("nan"), Flat(), cs.ABSENT]


def fields(pick, odd):
    names = pick.sample(list(USUAL), pick.randint(0, 4))
    return {name: pick.choice(USUAL[name] if pick.random() < 0.9 else odd) for name in names}


def function_of(seed):
    """Return a function that does the same each time, to a model or with a new one."""
    pick = random.Random(seed)
    takes, gives = (pick.choice(FLAT if pick.random() < 0.7 else OTHERS) for _ in range(2))
    edits, given, ending = fields(pick, ODD_PYTHON), fields(pick, ODD_PYTHON), pick.randrange(12)
    other = pick.choice(ODD_PYTHON)

    def function(value):
        if isinstance(value, BaseModel):
            for name in edits.keys() & type(value).model_fields.keys():
                if not value.model_config.get("frozen"):
                    setattr(value, name, edits[name])
        elif ending < 6:
            return gives(**given)
        endings = {
            0: lambda: value.model_copy(update=given),
            1: lambda: {"inner": value, **given},
            2: lambda: [value, value.model_copy()],
            3: lambda: value.model_dump(warnings=False),
            6: lambda: gives(**given),
            7: lambda: gives.model_construct(**given),
            8: lambda: other,
        }
        return endings.get(ending, lambda: value)()

    if pick.random() < 0.8:
        function.__annotations__["value"] = takes
    return function, fields(pick, ODD_JSON) if pick.random() < 0.95 else pick.choice(ODD_JSON)


def outcome(seed):
    function, value = function_of(seed)
    try:
        return repr(models.typed(function)(value))
    except cs.ConversionError as error:
        return f"refused: {error} at {error.keys}"
    except Exception as error:
        return f"raised {type(error).__name__}"


def test_the_short_way_gives_the_results_and_errors_of_the_general_way(monkeypatch):
    seeds, written = range(6_000), []

    def counting(*arguments):
        written.append(flat_json(*arguments))
        return written[-1]

    monkeypatch.setattr(models, "flat_json", counting)
    short = [*map(outcome, seeds)]
    monkeypatch.setattr(models, "flat_fields", lambda kind: None)
    monkeypatch.setattr(models, "flat_json", lambda *arguments: None)

    assert [(n, short[n], general) for n in seeds if (general := outcome(n)) != short[n]] == []
    assert sum(result is not None for result in written) > len(seeds) / 8
    assert sum(result.startswith("refused") for result in short) > len(seeds) / 20


def test_only_models_with_plain_fields_and_no_code_are_flat():
    assert [kind for kind in (*FLAT, *OTHERS, dict, str) if flat_fields(kind) is not None] == FLAT


@pytest.mark.parametrize("kind", [Flat, Validated])
def test_a_function_that_takes_a_model_can_drop_its_field(kind):
    def up(value: kind):
        return cs.ABSENT

    step = cs.transform("spec.a", up=up)
    converter = cs.Converter("example.com/Widget", cs.Version("v1"), cs.Version("v2", step))
    obj = {"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"a": {"size": 2}}}
    converted = converter.convert(obj, "v2")
    assert converted["spec"] == {}
    assert converter.convert(converted, "v1") == obj
