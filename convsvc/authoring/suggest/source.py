"""Steps as Python and as YAML. A CRD's text only ever appears inside a quoted literal."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from convsvc.authoring.suggest.differences import StepSpec
from convsvc.authoring.suggest.grouping import nest
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.values import Json
from convsvc.text import escaped
from convsvc.yaml.splice.inline import spell

# In characters; ruff's default. We split longer lines with a trailing comma, so that ruff leaves
# them alone at any wider setting too.
WIDTH = 88
# The arguments that are written as `name=value`.
_KEYWORDS = ("to", "key", "value", "back", "up", "down")
# The functions that a suggested `transform` can name: the parameter and the result of each.
FUNCTIONS = {
    "group_of": ("api_version", 'api_version.rpartition("/")[0]'),
    "api_version_of": ("group", 'f"{group}/v1" if group else "v1"'),
}
# A YAML converter has them in this file.
FUNCTIONS_FILE = "_references.py"


class Expression(NamedTuple):
    """A Python expression: `text` alone, or `parts` between `text` and `close`."""

    text: str
    parts: Sequence["Expression"] = ()
    close: str = ""
    # Give each part a line, even if all would fit on one.
    tall: bool = False
    # It stands on the line above.
    comment: str = ""

    def flat(self) -> str:
        return f"{self.text}{', '.join(part.flat() for part in self.parts)}{self.close}"

    def lines(self, indent: int, end: str = ",") -> list[str]:
        """Return the expression as ruff formats it."""
        margin = " " * indent
        if self.comment:
            return [*comment_lines(self.comment, margin), *self._replace(comment="").lines(indent)]
        if not self.parts or (not self._is_tall() and indent + len(self.flat() + end) <= WIDTH):
            return [margin + line for line in (self.flat() + end).split("\n")]
        inner = [line for part in self.parts for line in part.lines(indent + 4)]
        return [margin + self.text, *inner, margin + self.close + end]

    def _is_tall(self) -> bool:
        own = self.tall or "\n" in self.text
        return own or any(part.comment or part._is_tall() for part in self.parts)


def comment_lines(text: str, margin: str = "") -> list[str]:
    lines = textwrap.wrap(escaped(text), WIDTH - 2 - len(margin), break_long_words=False)
    return [f"{margin}# {line}" for line in lines]


def python_text(text: Json) -> str:
    """Return a scalar as an ASCII literal. A string gets the quotes that need fewer escapes."""
    if not isinstance(text, str):
        return repr(text)
    quote = "'" if text.count('"') > text.count("'") else '"'
    body = text.encode("unicode_escape").decode("ascii").replace(quote, f"\\{quote}")
    return f"{quote}{body}{quote}"


def _path(path: FieldPath) -> str:
    return format_path(path) or "."  # Inside `each`, the item itself.


def python_step(step: StepSpec, *, under_parent: bool = False) -> Expression:
    """Return `step` in Python; `under_parent` starts its path at the variable `parent`."""
    path = _path(step.path)
    parts = [Expression(python_text(path))]
    if under_parent:
        tail = path.replace("{", "{{").replace("}", "}}")
        parts = [Expression("f" + python_text("{parent}" + ("" if path[0] == "[" else ".") + tail))]
    if _is_blank_transform(step):
        parts = [*parts[: bool(step.path)], Expression("up=..."), Expression("down=...")]
    parts += [*map(python_step, step.steps), *(_python_argument(*pair) for pair in step.arguments)]
    return Expression(f"{step.name}(", parts, ")", len(step.steps) > 1, step.comment)


def _is_blank_transform(step: StepSpec) -> bool:
    return step.name == "transform" and not step.arguments


def _python_argument(name: str, value: Any) -> Expression:
    if name == "values":
        return Expression("{", [Expression(": ".join(map(python_text, v))) for v in value], "}")
    if name in ("up", "down"):
        return Expression("{}=lambda {}: {}".format(name, *FUNCTIONS[value]))
    is_type = name in ("old", "new") and value in ("str", "int", "float", "bool")
    text = value if is_type else python_text(format_path(value) if name == "to" else value)
    return Expression(f"{name}={text}" if name in _KEYWORDS else text)


def yaml_text(value: Json) -> str:
    """Return a scalar on one line, in a form that is safe in flow style too."""
    return spell(value, flow=True)


def yaml_lines(step: StepSpec) -> list[str]:
    if not step.steps:
        return [*comment_lines(step.comment), f"- {_yaml_flow(step)}"]
    inner = [f"      {line}" for one in step.steps for line in yaml_lines(one)]
    return ["- each:", f"    path: {yaml_text(_path(step.path))}", "    steps:", *inner]


def _yaml_flow(step: StepSpec) -> str:
    path = yaml_text(_path(step.path))
    arguments = [f"{name}: {_yaml_argument(name, value)}" for name, value in step.arguments]
    if step.steps:
        arguments.append(f"steps: [{', '.join(map(_yaml_flow, step.steps))}]")
    body = f"{{path: {path}, {', '.join(arguments)}}}" if arguments else path
    return f"{step.name}: {body}"


def _yaml_argument(name: str, value: Any) -> str:
    if name == "values":
        return "{" + ", ".join(": ".join(map(yaml_text, pair)) for pair in value) + "}"
    if name in ("up", "down"):
        return yaml_text(f"{FUNCTIONS_FILE}:{value}")
    return yaml_text(format_path(value) if name == "to" else value)


def one_line(calls: Sequence[StepSpec], *, as_yaml: bool) -> list[str]:
    if not as_yaml:
        return [f"{python_step(step).flat()}," for step in nest(calls)]
    if any(map(_is_blank_transform, calls)):
        return [f"{line[:-1]}, in a Python converter" for line in one_line(calls, as_yaml=False)]
    return [f"- {_yaml_flow(step)}" for step in nest(calls)]
