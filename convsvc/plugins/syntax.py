"""Describing an author's function by its syntax, for the revision of the values that it stashes.

The description covers the function and what it uses from its own file and folder. It leaves out
comments, docstrings, layout and whatever differs between releases of Python.
"""

import ast
import functools
import inspect
import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any


def describe_function(function: Callable[..., Any]) -> str:
    """Return a text that changes when the function's code does."""
    return repr(list(_describe(function, set())))


def _describe(value: Any, seen: set[int]) -> Iterator[object]:
    if isinstance(value, str | int | float | None):
        yield hex(value) if type(value) is int else value  # `repr` refuses a huge integer.
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, functools.partial):
            value = [value.func, value.args, value.keywords]
        if isinstance(value, dict | list | tuple):
            for part in value.items() if isinstance(value, dict) else value:
                yield from _describe(list(part) if isinstance(part, tuple) else part, set(seen))
        elif inspect.isfunction(function := inspect.unwrap(getattr(value, "__func__", value))):
            yield from _describe_source(function, seen)
        else:
            yield getattr(value, "__qualname__", type(value).__qualname__)


def _describe_source(function: Any, seen: set[int]) -> Iterator[object]:
    code: CodeType = function.__code__
    linecache.checkcache(code.co_filename)
    source = _read("".join(linecache.getlines(code.co_filename, function.__globals__)))
    if (root := source.definition(code)) is None:  # As when the code was given to `exec`.
        yield function.__qualname__, code.co_names
        return
    nodes, folder = [root], Path(code.co_filename).parent
    for node in nodes:
        tree, names = source.summary(node)
        yield tree
        for name in names:
            nodes += [statement for statement in source.bindings[name] if statement not in nodes]
            used = function.__globals__.get(name)
            for helper in vars(used).values() if inspect.ismodule(used) else [used]:
                file = helper.__code__.co_filename if inspect.isfunction(helper) else ""
                if file and file != code.co_filename and Path(file).is_relative_to(folder):
                    yield from _describe(helper, seen)
    yield from _describe([cell.cell_contents for cell in function.__closure__ or ()], seen)


class _SourceFile:
    """The functions of one file by their first line, and its top-level statements by name."""

    def __init__(self, text: str) -> None:
        try:
            module = ast.parse(text)
        except SyntaxError:  # The file has changed since it was run.
            module = ast.parse("")
        self._functions: dict[int, list[ast.FunctionDef | ast.Lambda]] = defaultdict(list)
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                self._functions[first].append(node)
        self.bindings: dict[str, list[ast.AST]] = defaultdict(list)
        for statement in module.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                self.bindings[statement.name].append(statement)
            else:
                for name in _names(statement, ast.Store):
                    self.bindings[name].append(statement)
        self.summary = functools.cache(lambda node: (_plain(node), _names(node, ast.Load)))

    def definition(self, code: CodeType) -> ast.AST | None:
        """Find a function's node. Of several lambdas on a line, it is the one around its code."""
        places = [(line, start) for line, _, start, end in code.co_positions() if line and end]
        for node in reversed(self._functions[code.co_firstlineno]):  # The innermost comes last.
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if all(start <= place <= end for place in places[-1:]):
                return node
        return None


_read = functools.lru_cache(maxsize=8)(_SourceFile)


def _names(tree: ast.AST, use: type[ast.expr_context]) -> list[str]:
    names = (n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, use))
    return list(dict.fromkeys(names))


def _plain(node: object) -> object:
    """Return a syntax tree as lists, without docstrings or the empty fields that Python adds."""
    if isinstance(node, list):
        docstring = (ast.Expr, ast.Constant)
        return [_plain(n) for n in node if (type(n), type(getattr(n, "value", None))) != docstring]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return [type(node).__name__, *([name, _plain(value)] for name, value in fields)]
