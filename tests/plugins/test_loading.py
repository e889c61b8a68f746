import sys

import pytest

from convsvc.errors import DefinitionError
from convsvc.plugins.discovery import bundled_folder, discover_files
from convsvc.plugins.loading import load_all, load_source
from tests.support.folders import mount_config_map, write

IMPORTS = "from convsvc import Converter, Version, move, transform\n"


def module(kind, step='move("spec.a", to="spec.b")', head=""):
    versions = f'Version("v1"), Version("v2", {step})'
    return f'{IMPORTS}{head}\nconverter = Converter("example.com/{kind}", {versions})\n'


def sample(kind, name, group="example.com"):
    return f"apiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: {name}}}\n"


def kinds(loaded):
    return [one.converter.kind for one in loaded]


def spec_in_v2(loaded):
    obj = {"apiVersion": "example.com/v1", "kind": loaded.converter.kind, "spec": {"a": 1}}
    return loaded.converter.convert(obj, "v2")["spec"]


def test_each_module_level_converter_is_registered_once(tmp_path):
    several = 'more = [Converter(f"example.com/{k}", Version("v1"), Version("v2")) for k in "BC"]'
    write(
        tmp_path,
        {
            "a.py": module("A") + "alias = converter\n" + several,
            "d.py": module("D", head="from a import converter as borrowed"),
            "e.py": "from _hidden import converter",
            "_hidden.py": module("E"),
            "util.py": "X = 1",
        },
    )
    assert kinds(load_all([tmp_path])) == ["A", "B", "C", "D", "E"]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("head", "function"),
    [
        ("import _helper", "_helper.up"),
        ("from _helper import up", "up"),
        ("from ._helper import up", "up"),
        ("from . import _helper", "_helper.up"),
        ("import _lib.inner", "_lib.inner.up"),
        ("def late(value):\n    import _helper\n    return _helper.up(value)", "late"),
    ],
)
def test_each_folder_has_its_own_helpers(tmp_path, head, function):
    for kind in "AB":
        write(
            tmp_path / kind,
            {
                "converter.py": module(kind, f'transform("spec.a", up={function})', head),
                "_helper.py": "from _lib.inner import up",
                "_lib/inner.py": f"def up(value): return {kind!r}",
            },
        )
    path = list(sys.path)
    assert [spec_in_v2(one) for one in load_all([tmp_path])] == [{"a": "A"}, {"a": "B"}]
    assert sys.path == path


def test_a_converter_hides_no_installed_module(tmp_path):
    step = 'transform("spec.a", up=lambda value: colorsys.ONE_THIRD)'
    write(tmp_path, {"colorsys.py": module("A", step, "import colorsys")})
    assert spec_in_v2(*load_all([tmp_path])) == {"a": 1 / 3}


def test_loading_again_sees_an_edit_of_a_helper(tmp_path):
    write(tmp_path, {"a.py": module("A", 'move("spec.a", to=TO)', "from _names import TO")})
    for name in "xy":
        write(tmp_path, {"_names.py": f'TO = "spec.{name}"'})
        assert spec_in_v2(*load_all([tmp_path])) == {name: 1}


def test_a_mounted_config_map_with_its_crd_and_samples(tmp_path):
    shipped = bundled_folder() / "subnetwork"
    files = {name: (shipped / name).read_text() for name in ("converter.py", "crd.yaml")}
    files["one.sample.yaml"] = (shipped / "samples/one-entry.yaml").read_text()
    mount_config_map(tmp_path, files)
    [loaded] = load_all([tmp_path])
    assert loaded.converter.crd.storage == "v1beta1"
    assert [file for file, _ in loaded.samples] == [tmp_path / "one.sample.yaml"]


def test_samples_go_to_the_converter_of_their_kind(tmp_path):
    write(
        tmp_path,
        {
            "a.py": module("A"),
            "b.py": module("B"),
            "both.sample.yaml": sample("A", "one") + "---\n" + sample("B", "two"),
            "samples/list.json": '{"kind": "List", "items": [{"apiVersion": "example.com/v2", '
            '"kind": "A", "metadata": {"name": "three"}}]}',
            "samples/other.yaml": sample("A", "four", group="example.org"),
            "samples/kustomization.yaml": "resources: []",
            "unmarked.yaml": sample("A", "five"),
        },
    )
    names = [[obj["metadata"]["name"] for _, obj in one.samples] for one in load_all([tmp_path])]
    assert names == [["one", "three"], ["two"]]


def test_a_broken_sample_fails_only_its_own_converter(tmp_path):
    write(tmp_path, {"a.py": module("A"), "b.py": module("B")})
    write(tmp_path, {"b.sample.yaml": sample("B", "x") + "spec: *oops\n"})
    first, second = discover_files([tmp_path])
    assert kinds(load_source(first)) == ["A"]
    with pytest.raises(DefinitionError, match=r"b\.sample\.yaml:4: an alias"):
        load_source(second)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("x = 1\ndef f(:\n", r"a\.py:2: SyntaxError", id="syntax"),
        pytest.param(
            "\nimport nosuch", r"a\.py:2: No module named 'nosuch'\. Fix: install", id="import"
        ),
        pytest.param("import json\njson.loads('')", r"a\.py:2: JSONDecodeError", id="in a library"),
        pytest.param("import _bad", r"_bad\.py:3: ZeroDivisionError", id="in a helper"),
        pytest.param("import sys\nsys.exit(0)", r"a\.py:2: it exits while it loads", id="exit"),
        pytest.param("raise ValueError('a\\nb')", r"a\.py:1: ValueError: a b$", id="one line"),
        pytest.param(IMPORTS + "move('a..b', to='c')", r"a\.py:2: .*a\.\.b", id="a bad path"),
        pytest.param(IMPORTS + "move('spec.a')", r"a\.py:2: .*'to'", id="a missing argument"),
        pytest.param("x = 1", r"a\.py: it holds no converter\. Fix: assign one", id="no converter"),
    ],
)
def test_a_mistake_is_reported_with_file_and_line(tmp_path, text, message):
    write(tmp_path, {"a.py": text, "_bad.py": "\n\n1 / 0"})
    with pytest.raises(DefinitionError, match=message):
        load_all([tmp_path / "a.py"])


def test_two_converters_for_one_kind_name_both_files(tmp_path):
    write(tmp_path, {"a.py": module("A"), "b.py": module("A")})
    with pytest.raises(DefinitionError) as caught:
        load_all([tmp_path])
    assert "a.py" in str(caught.value)
    assert "b.py" in str(caught.value)


def test_no_converter_at_all_names_the_files(tmp_path):
    write(tmp_path, {"util.py": ""})
    with pytest.raises(DefinitionError, match=r"found no converter in .*util\.py"):
        load_all([tmp_path])


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(target):
        write(
            tmp_path,
            {
                "acme_widgets/__init__.py": module("A"),
                "acme_widgets/samples/a.yaml": sample("A", "one"),
                "acme-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n",
                "acme-1.dist-info/entry_points.txt": f"[convsvc.converters]\nacme = {target}\n",
            },
        )
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("acme_widgets", None)


@pytest.mark.parametrize("target", ["acme_widgets", "acme_widgets:converter"])
def test_an_entry_point(install, target):
    install(target)
    [loaded] = load_all([])
    assert (loaded.source.name, len(loaded.samples)) == ("entry point acme", 1)
    assert spec_in_v2(loaded) == {"b": 1}


@pytest.mark.parametrize("target", ["acme_gone", "acme_widgets:gone", "acme_widgets:move"])
def test_a_broken_entry_point_is_named(install, target):
    install(target)
    with pytest.raises(DefinitionError, match=r"^entry point acme: "):
        load_all([])
