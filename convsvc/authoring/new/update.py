"""Adding versions to a converter that exists. Text is only inserted, so the author's stays."""

import ast
import re
from pathlib import Path

import yaml

from convsvc.authoring.new.text import (
    VersionPlan,
    import_line,
    plan_after,
    python_version,
    step_names,
    yaml_version,
)
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd, oldest_first
from convsvc.plugins.converter import Converter
from convsvc.plugins.yaml_errors import find
from convsvc.yaml.codec import load_with_nodes

_BY_HAND = "draft into another --out, and copy the new version from there"


def missing_plans(converter: Converter, crd: Crd, saved: Crd) -> list[VersionPlan]:
    """Plan each version that the converter lacks, after the nearest older one that it has."""
    if lost := [version for version in converter.versions if version not in crd.schemas]:
        problem = f"the CRD no longer has {', '.join(lost)}, and --update only adds versions"
        raise _mistake(converter, problem, "take that version out of the converter first")
    known, plans = list(converter.versions), []
    order = oldest_first(list(crd.schemas))
    for at, version in enumerate(order):
        if version not in known:
            older = order[at - 1] if at else next(one for one in order if one in known)
            plan = plan_after(crd, saved, older, version)
            plans.append(plan if older == known[-1] else plan._replace(after=older))
            known.append(version)
    return plans


def with_versions(converter: Converter, file: Path, plans: list[VersionPlan]) -> str:
    """Return the text of the converter's file, with the planned versions after its last one."""
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _mistake(converter, "--update edits only UTF-8", "save the file as UTF-8") from None
    end = next((one for one in ("\r\n", "\r") if one in text), "\n")
    # The last line gets an end too, so that lines can follow it.
    text += end * (not text.endswith(("\r", "\n")))
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)", text)
    insert = _insert_python if file.suffix == ".py" else _insert_yaml
    insert(converter, lines, plans, end)
    return "".join(lines)


def _mistake(converter: Converter, problem: str, fix: str = _BY_HAND) -> DefinitionError:
    file, line = converter.origin or (None, None)
    return DefinitionError(problem, fix=fix, file=file, line=line)


def _insert_python(
    converter: Converter, lines: list[str], plans: list[VersionPlan], end: str
) -> None:
    tree = ast.parse("".join(lines))
    line = converter.origin[1] if converter.origin else 0
    calls = _converters_at(line, tree)
    if len(calls) != 1 or not _is_top_level(calls[0], tree):
        raise _mistake(converter, "--update cannot tell where this converter lists its versions")
    names = _names_to_import(converter, tree, {"Version", *step_names(plans)})

    last = calls[0].args[-1]
    row, column = (last.end_lineno or 0) - 1, last.end_col_offset  # The column counts bytes.
    head, tail = lines[row].encode()[:column].decode(), lines[row].encode()[column:].decode()
    added = "".join(line + end for plan in plans for line in python_version(plan))
    if re.fullmatch(r"\s*,\s*(#.*)?\s*", tail):
        lines[row] += added
    else:
        lines[row] = f"{head},{end}{added.rstrip().removesuffix(',')}{tail}"
    # A version in brackets of its own would form a tuple with the new ones.
    if len(_converters_at(line, ast.parse("".join(lines)))[0].args) == len(calls[0].args):
        raise _mistake(converter, "--update cannot add a version after one that is in brackets")
    if names:
        imports = [one for one in tree.body if "convsvc" in _modules(one) and one.lineno < line]
        lines.insert(imports[-1].end_lineno or 0, (import_line(names) + "\n").replace("\n", end))


def _converters_at(line: int | None, tree: ast.Module) -> list[ast.Call]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.lineno == line)
    return [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "Converter"]


def _is_top_level(call: ast.Call, tree: ast.Module) -> bool:
    """Tell a call that stands for one converter from one in a loop or a function."""
    made = [getattr(one, "value", None) for one in tree.body]
    made += [item for one in made if isinstance(one, ast.List | ast.Tuple) for item in one.elts]
    return call in made and any("convsvc" in _modules(one) for one in tree.body)


def _modules(statement: ast.stmt) -> list[str | None]:
    if isinstance(statement, ast.ImportFrom):
        return [statement.module]
    return [one.name for one in statement.names] if isinstance(statement, ast.Import) else []


def _names_to_import(converter: Converter, tree: ast.Module, names: set[str]) -> list[str]:
    own = set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            own.add(statement.name)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            for one in statement.names:
                if _modules(statement) == ["convsvc"] and not one.asname:
                    names = names - {one.name}
                else:
                    own.add(one.asname or one.name)
        else:
            nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            own.update(node.id for node in nodes if isinstance(node.ctx, ast.Store))
    if taken := sorted(own & names):
        problem = f"the new steps need convsvc's {taken[0]}, and the file has its own"
        raise _mistake(converter, problem, "rename that one")
    return sorted(names)


def _insert_yaml(
    converter: Converter, lines: list[str], plans: list[VersionPlan], end: str
) -> None:
    documents = load_with_nodes("".join(lines))
    root = next(n for d, n in documents if isinstance(d, dict) and d.get("for") == converter.name)
    versions, _ = find(root, ("versions",))
    if not isinstance(versions, yaml.SequenceNode) or versions.flow_style:
        raise _mistake(converter, "--update needs the versions one to a line, and not in [ ]")
    first = versions.value[0].start_mark.line
    dash = next(line for line in reversed(lines[: first + 1]) if line.lstrip().startswith("-"))
    margin = " " * dash.index("-")
    # The list ends where the next key begins. A comment that stands further left is that key's.
    row = versions.end_mark.line
    while not lines[row - 1].strip() or re.match(rf" {{0,{len(margin)}}}#", lines[row - 1]):
        if _ends_in_block_text(versions):
            break
        row -= 1
    lines[row:row] = [margin + line + end for plan in plans for line in yaml_version(plan)]


def _ends_in_block_text(node: yaml.Node) -> bool:
    while isinstance(node, yaml.CollectionNode) and node.value:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return isinstance(node, yaml.ScalarNode) and node.style in ("|", ">")
