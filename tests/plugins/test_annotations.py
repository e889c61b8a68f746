"""What a transform's annotation means depends on its own file alone."""

import subprocess
import sys

import pytest

from convsvc.errors import DefinitionError
from convsvc.plugins.loading import load_all
from tests.support.folders import write

HELPERS = {
    "_models.py": "import pydantic\nclass Spec(pydantic.BaseModel):\n    heat: int\n",
    "_aliases.py": 'Tree = dict[str, "Branch"]\nBranch = Tree | int\n',
}
KILN = """
from __future__ import annotations
import functools
from typing import TYPE_CHECKING
from convsvc import Converter, Version, transform

{head}

def up(spec: {annotation}):
    return {{"got": type(spec).__name__}}

step = transform("spec", up={up})
converter = Converter("example.com/Kiln", Version("v1"), Version("v2", step))
"""
OBJECT = {"apiVersion": "example.com/v1", "kind": "Kiln", "spec": {"heat": 1}}


def only_for_types(*lines):
    return "if TYPE_CHECKING:\n" + "".join(f"    {line}\n" for line in lines)


MAPPING = only_for_types("from collections.abc import Mapping", "from _models import Spec")


def kiln(folder, head, annotation, up="up"):
    write(folder, {"kiln.py": KILN.format(head=head, annotation=annotation, up=up), **HELPERS})
    return folder


@pytest.mark.parametrize(
    ("head", "annotation", "got"),
    [
        pytest.param(MAPPING, "Mapping", "dict", id="an import for type checkers"),
        pytest.param(MAPPING, "Spec", "Spec", id="a model imported for type checkers"),
        pytest.param(MAPPING, "'Spec'", "Spec", id="in quotes too"),
        pytest.param(only_for_types("import _models as m"), "m.Spec | None", "Spec", id="a module"),
        pytest.param(only_for_types("from _models import *"), "Spec", "Spec", id="import *"),
        pytest.param(MAPPING + "    Alias = Spec | None", "Alias", "Spec", id="an alias"),
        pytest.param(
            only_for_types("from typing import TypedDict", "class Spec(TypedDict): heat: int"),
            "Spec",
            "dict",
            id="a class for type checkers",
        ),
        pytest.param(
            MAPPING + "from typing import Optional\nAlias = Optional['Spec']",
            "Alias",
            "Spec",
            id="a forward reference within an alias",
        ),
        pytest.param("from _aliases import Tree", "Tree", "dict", id="an imported recursive alias"),
        pytest.param("", "'the spec'", "dict", id="prose"),
    ],
)
@pytest.mark.parametrize("up", ["up", "functools.partial(up)"])
def test_a_function_gets_what_it_asks_for(tmp_path, head, annotation, got, up):
    [loaded] = load_all([kiln(tmp_path, head, annotation, up)])
    assert loaded.converter.convert(OBJECT, "v2")["spec"]["got"] == got


@pytest.mark.parametrize(
    "head", ["", only_for_types("from not_installed import Spec"), only_for_types("Spec = Spec")]
)
def test_a_name_that_cannot_be_resolved_is_not_taken_for_a_dict(tmp_path, head):
    with pytest.raises(DefinitionError, match=r"kiln.py:\d+: .* but Spec is not defined here"):
        load_all([kiln(tmp_path, head, "Spec")])


def in_a_new_process(folder):
    """Return the converted spec, and whether pydantic was imported."""
    code = (
        "import sys; from convsvc.plugins.loading import load_all\n"
        f"[loaded] = load_all([{str(folder)!r}])\n"
        f"print(loaded.converter.convert({OBJECT}, 'v2')['spec'], 'pydantic' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return (run.stdout + run.stderr).strip()


def test_pydantic_is_imported_only_for_a_function_that_uses_it(tmp_path):
    assert in_a_new_process(kiln(tmp_path, MAPPING, "Mapping")) == "{'got': 'dict'} False"
    assert in_a_new_process(kiln(tmp_path, MAPPING, "Spec")).startswith("{'got': 'Spec'")


def test_a_function_may_import_and_return_a_model_only_when_it_runs(tmp_path):
    head = "def late(spec):\n    from _models import Spec\n    return Spec(heat=2)"
    assert in_a_new_process(kiln(tmp_path, head, "dict", up="late")) == "{'heat': 2} True"
