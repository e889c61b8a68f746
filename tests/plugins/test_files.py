import pytest

from convsvc.errors import DefinitionError
from convsvc.plugins.files import read_documents


@pytest.mark.parametrize(
    "data",
    [
        pytest.param("a: 😀\n---\nb: 1\n".encode(), id="YAML"),
        pytest.param("a: 😀\r\n---\r\nb: 1\r\n".encode("utf-8-sig"), id="Notepad"),
        pytest.param("a: 😀\r\n---\r\nb: 1\r\n".encode("utf-16"), id="PowerShell"),
        pytest.param(b'{\n\t"a": "\\ud83d\\ude00"\n}\n{"b": 1}\n', id="JSON stream"),
        pytest.param("{a: 😀}\n---\n{b: 1}".encode(), id="flow style"),
    ],
)
def test_reads_files_as_people_save_them(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    assert read_documents(tmp_path / "f") == [{"a": "😀"}, {"b": 1}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"a: 1\nb: caf\xe9\n", "f:2: it is not UTF-8", id="Latin-1"),
        pytest.param(b"a: 1\n  b: 2\n", "f:2: mapping values are not allowed", id="indentation"),
        pytest.param(b'{"a": 1\n "b": 2}', "f:2: did not find expected ','", id="JSON"),
        pytest.param(b"a: 1\nb: {{ .Values.b }}\n", "f:2: it is a template", id="Helm value"),
        pytest.param(b"{{- if .Values.a }}\na: 1\n", "f:1: it is a template", id="Helm action"),
        pytest.param(b"[" * 100_000, "f:1: it nests deeper", id="runaway nesting"),
        pytest.param(None, "f: cannot read it: No such file", id="missing"),
    ],
)
def test_errors_name_file_and_line(tmp_path, data, message):
    if data is not None:
        (tmp_path / "f").write_bytes(data)
    with pytest.raises(DefinitionError, match=message):
        read_documents(tmp_path / "f")
