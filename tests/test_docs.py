import re
import textwrap
from pathlib import Path

import pytest

import convsvc
from convsvc import testing
from convsvc.yaml.codec import load
from tests.support.generated import obj, text
from tests.support.widgets import converter, stash_of, widget

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("*/*.md"), *ROOT.glob("converters/*/README.md")]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def run(page):
    names = {}
    exec(block(page, "python"), names)
    return names


def test_the_readmes_converter_passes_and_does_what_its_comments_say():
    folder = ROOT / "examples/widget"
    assert (folder / "converter.py").read_text().endswith(block("README.md", "python"))
    testing.assert_laws(folder, examples=10, strict=True)
    converter = testing.load_converter(folder)
    newer = widget("v2", {"host": "db", "port": 5432, "imageRef": "i", "tls": {}, "retries": 1})
    older = converter.convert(newer, "v1")
    assert older["spec"] == {"hostPort": "db:5432", "image": "i", "tls": [{}]}
    assert converter.convert(older, "v2") == newer


def test_the_engine_page_shows_the_real_values_of_a_hop():
    page = "docs/engine.md"
    converter = run(page)["converter"]
    rows = re.findall(r"(?m)^\| [a-z ]+ \| `({.*})` \|$", (ROOT / page).read_text())
    original, result, back, sent, plain, both, forward, restored = map(load, rows)

    def converted(spec, source, to, **metadata):
        return converter.convert(widget(source, spec, **metadata), to)["spec"]

    stash = stash_of(converter.convert(widget("v1", original), "v2"))
    assert stash == load(block(page, "yaml"))
    assert (converted(original, "v1", "v2"), converted(result, "v2", "v1")) == (result, back)
    assert (converted(sent, "v2", "v1"), converted(both, "v1", "v2")) == (plain, forward)
    assert converted(sent, "v2", "v1", annotations=stash) == restored


def test_the_engine_pages_new_step_loses_nothing():
    source = re.search(r"(?s)   ```python\n(.*?)   ```", (ROOT / "docs/engine.md").read_text())[1]
    exec(textwrap.dedent(source), names := {})
    widgets = converter(names["lower"]("spec.a"), v1=obj(a=text()), v2=obj(a=text()))
    there = widgets.convert(older := widget("v1", {"a": "Gold"}), "v2")
    assert (there["spec"], widgets.convert(there, "v1")) == ({"a": "gold"}, older)


def test_the_modules_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [name for name in named if not any(ROOT.glob(f"convsvc/**/{name}"))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_each_public_name_has_a_docstring():
    public = [getattr(convsvc, name) for name in convsvc.__all__ if name != "ABSENT"]
    public += [value for name, value in vars(testing).items() if name.startswith("assert_")]
    assert [value for value in public if not value.__doc__] == []
