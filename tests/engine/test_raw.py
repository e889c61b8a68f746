import json
import subprocess
import sys

import pytest

import convsvc as cs
from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.kube.review import read_object
from tests.support.widgets import converter, widget

WIDGETS = converter(cs.unwrap("spec.a"))


def convert(data, widgets=WIDGETS, to="v2"):
    return widgets.convert_raw(read_object(data), to, ConvertOptions(), ConvertStats())


def test_odd_values_pass_unchanged_beside_a_step():
    odd = [10**40, -(2**63), 1.0, 1e21, 1.5e-7, None, "", [], {}, False, "\0\U0001f600<"]
    result = convert(json.dumps(widget("v1", {"a": [odd, odd], "b": odd})).encode())
    assert json.dumps(json.loads(result)["spec"]) == json.dumps({"a": odd, "b": odd})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[]", "not a JSON object"),
        (b'{"apiVersion":1,"kind":"Widget"}', "with an apiVersion and a kind"),
        (b'{"apiVersion":"example.com/v9","kind":"Widget"}', "no version v9; it has v1, v2"),
        (json.dumps({**widget("v1", {"a": []}), "metadata": 1}).encode(), "metadata: the value"),
        (b'{"apiVersion":"example.com/v1","kind":"Widget","spec":1e999}', "out of range"),
        (
            json.dumps(widget("v1", {"a": []}, annotations=[])).encode(),
            "metadata.annotations: the value",
        ),
        (json.dumps(widget("v9", {}, name="a\nb")).encode(), r"Widget prod/'a\nb', v9"),
        (b'{"spec":' + b"[" * 2_000_000, "nested more deeply"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_bad_objects_are_refused_by_name(data, message):
    with pytest.raises(cs.ConversionError) as caught:
        convert(data)
    assert message in str(caught.value)


def test_a_stash_is_found_however_its_key_is_escaped():
    there = convert(json.dumps(widget("v1", {"a": []})).encode())
    back = convert(there.replace(b"convsvc/", rb"\u0063onvsvc\/"), to="v1")
    assert json.loads(back) == widget("v1", {"a": []})


def test_importing_convsvc_loads_no_heavy_library():
    code = "import sys; from convsvc import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "convsvc.engine" in loaded.split()
    assert not {"aiohttp", "asyncio", "httpx2", "pydantic", "rich", "typer"} & {*loaded.split()}
