"""Whether an author's function asks for a pydantic model, however its annotation is written.

Only the function and its own file decide. Names that the file defines under `if TYPE_CHECKING:`
are imported on demand, since only then can we tell whether one of them is a model.
"""

import ast
import contextlib
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from convsvc.engine.steps.base import calling_frame, mistake


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, without failing on a name that an annotation lacks."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def model_type(function: Callable[..., Any]) -> Any:
    """Return the first parameter's type if it has a model in it. Raise DefinitionError in doubt."""
    try:
        annotation = next(iter(signature_of(function).parameters.values())).annotation
    except (StopIteration, TypeError, ValueError):  # Some built-in functions have no signature.
        return None
    plain = _plain_function(function)
    names = getattr(plain, "__globals__", {})
    frame = calling_frame()
    # A model may be local to the function that builds the converter. Pass locals even if there are
    # none, or `typing` reuses another file's meaning of a forward reference.
    local_names = dict(frame.f_locals) if frame and frame.f_globals is names else {}
    holder = SimpleNamespace(__annotations__={"value": annotation})

    def resolve() -> Any:
        hint = typing.get_type_hints(holder, names, local_names, include_extras=True)["value"]
        return hint if _mentions_model(hint) else None

    try:
        return _defining_names(resolve, names, plain)
    except SyntaxError:  # The annotation is prose, such as "the spec".
        return None
    except Exception as error:
        cause = f"{error.name} is not defined here" if isinstance(error, NameError) else repr(error)
        mistaken = mistake(f"the annotation {annotation!r} may be a model, but {cause}")
        mistaken.fix = "import it from a module that is installed, or remove the annotation"
        raise mistaken from None


def _mentions_model(hint: object, aliases: tuple[object, ...] = ()) -> bool:
    if isinstance(hint, type) and hasattr(hint, "model_validate"):
        return True
    parts = [*typing.get_args(hint)]
    # The alias of a `type` statement, which may refer to itself.
    if hasattr(hint, "__value__") and hint not in aliases:
        parts.append(hint.__value__)
        aliases = (*aliases, hint)
    return any(_mentions_model(part, aliases) for part in parts)


def _plain_function(function: Any) -> Any:
    """Return the `def` or `lambda` behind a decorator, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _plain_function(function.func)
    if inspect.isroutine(function):
        return function
    return getattr(function, "__init__" if isinstance(function, type) else "__call__")


def _defining_names(
    run: Callable[[], Any], names: dict[str, Any], function: Any, pending: tuple[str, ...] = ()
) -> Any:
    """Return `run()`, adding to `names` each name that it lacks and the function's file gives."""
    while True:
        try:
            return run()
        except NameError as error:
            name = error.name or ""
            if name in names or name in pending:
                raise
            for statement in _definitions(name, function):
                code = f"from __future__ import annotations\n{ast.unparse(statement)}"
                with contextlib.suppress(ImportError):
                    define = functools.partial(exec, code, names)
                    _defining_names(define, names, function, (*pending, name))
                if name in names:
                    break
            else:
                raise


def _definitions(name: str, function: Any) -> Iterator[ast.stmt]:
    """Yield the statements that may define `name`, the likeliest first."""
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, TypeError):  # There is no source.
        return
    for block in ast.walk(tree):
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for node in (node for statement in block.body for node in ast.walk(statement)):
                if isinstance(node, ast.stmt) and name in _names_bound_by(node):
                    yield node
    # The name may come from `import *`, or be a forward reference within an imported alias.
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module != "__future__":
            yield ast.ImportFrom(node.module, [ast.alias(name)], node.level)


def _names_bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [(alias.asname or alias.name).partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ClassDef):
        return [node.name]
    # An assignment, or a `type` statement.
    parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.Name)]
    return [part.id for part in parts if isinstance(part.ctx, ast.Store)]
