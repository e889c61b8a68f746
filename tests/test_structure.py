"""Rules about the source that the import contracts in pyproject.toml cannot express."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "convsvc"
# Keys that only a raw schema or a raw CRD has.
RAW_KEYS = {"properties", "additionalProperties", "openAPIV3Schema", "storedVersions"}
# The first reads the JSON Schema of a YAML converter. In the second, `raw` is an object's value.
NOT_ABOUT_CRDS = {"plugins/yaml_errors.py", "engine/steps/models.py"}


def nodes():
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.relative_to(PACKAGE).as_posix(), node


def key_read_by(node):
    """Return the text of the key in `x["key"]`, `x.get("key")` or `"key" in x`."""
    match node:
        case (
            ast.Subscript(slice=ast.Constant(str(key)))
            | ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(key)), *_])
            | ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()])
        ):
            return key
    return ""


def test_no_class_name_repeats():
    files = defaultdict(list)
    for file, node in nodes():
        if isinstance(node, ast.ClassDef):
            files[node.name.lstrip("_")].append(file)
    assert files["Crd"] == ["kube/crd.py"]
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_only_kube_reads_a_raw_schema_or_crd():
    readers = {
        file
        for file, node in nodes()
        if (key := key_read_by(node)) in RAW_KEYS
        or key.startswith("x-kubernetes-")
        or (isinstance(node, ast.Attribute) and node.attr == "raw")
    }
    assert "kube/schema.py" in readers
    assert {file for file in readers if not file.startswith("kube/")} <= NOT_ABOUT_CRDS
