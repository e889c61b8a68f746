import json
import random
import re
from textwrap import dedent

import pytest

from convsvc.kube.values import copy, same
from convsvc.yaml.codec import load
from convsvc.yaml.splice.document import splice
from convsvc.yaml.splice.syntax import parse_json, parse_yaml


def rewrite(text, value, **options):
    (root,) = (
        parse_json(text) if text.startswith(('{"', "{\n\t")) else parse_yaml(text, [load(text)])
    )
    start, end, written = splice(text, root, value, **options)
    return text[:start] + written + text[end:]


def case(name, before, after):
    return pytest.param(dedent(before).lstrip("\n"), dedent(after).lstrip("\n"), id=name)


CASES = [
    case(
        "embedded YAML that is parsed only loses its bar",
        "config: | # why\n  a:\n  # inner\n  b: [x]\nz: 1\n",
        "config: # why\n  a:\n  # inner\n  b: [x]\nz: 1\n",
    ),
    case(
        "a changed scalar keeps its quotes and comment",
        "a:   'one'   # why\nb: no\nc: 0644\n",
        "a:   'two'   # why\nb: no\nc: 0644\n",
    ),
    case(
        "a renamed field keeps its place and comments",
        'a: 1\n\n# pinned\nimage: "x:1"  # see the log\nz: 2\n',
        'a: 1\n\n# pinned\nimageRef: "x:1"  # see the log\nz: 2\n',
    ),
    case(
        "comments follow a field to another parent",
        """
        spec:
            # octal
            mode: 0644 # rw-r--r--
            files:
                name: a
        """,
        """
        spec:
            files:
                name: a
                # octal
                mode: 0644 # rw-r--r--
        """,
    ),
    case(
        "a value moves into its own child",
        "size: 0x10 # big\nz: 1\n",
        "size: # big\n  value: 0x10\nz: 1\n",
    ),
    case(
        "the pieces of a string stand where it stood",
        "hostPort: db:5432 # primary\nz: 1\n",
        "host: db # primary\nport: 5432\nz: 1\n",
    ),
    case(
        "unwrap",
        """
        tls: # required
        # the first
        - cert: a # pem
          script: |  # run
            one

              two
          # key: b
        z: 1
        """,
        """
        tls: # required
          # the first
          cert: a # pem
          script: |  # run
            one

              two
          # key: b
        z: 1
        """,
    ),
    case(
        "wrap follows the document's way with dashes",
        "tags:\n  - x\ntls:\n  # pem\n  cert: a\n  key: >-\n    b\n    c\n",
        "tags:\n  - x\ntls:\n  # pem\n  - cert: a\n    key: >-\n      b\n      c\n",
    ),
    case(
        "unwrap in flow style",
        "tls: [{ cert: a, key: 'b' }] # c\n",
        "tls: { cert: a, key: 'b' } # c\n",
    ),
    case("unwrap of a flow item", "tls:\n- {cert: a}\n", "tls: {cert: a}\n"),
    case("wrap in flow style", "tls: {cert: a}\n", "tls: [{cert: a}]\n"),
    case("a field joins a flow map", "m: { a: 1 }\n", 'm: { a: 1, b: "x,y" }\n'),
    case(
        "flow style on many lines keeps commas and comments",
        '{\n  a: "x", # one\n  # two\n  b: 2,\n}\n',
        '{\n  a: "x", # one\n  # two\n  b: 2,\n  c: 3,\n}\n',
    ),
    case(
        "new text that looks like another type is quoted",
        "a: x\n",
        'a: "no"\nb: "0644"\n"on": "1e3"\n',
    ),
    case("new text of several lines is a block", "a: 1\n", "a: 1\nb: |\n  x\n\n  y\n"),
    case("keys that are not text stay", "on: 1\n80: x\nb: 1\n", "on: 1\n80: x\nb: 2\n"),
    case("an empty value stays empty", "a:\nb: 1\nc: ~\n", "a:\nb: 2\nc: ~\n"),
    case(
        "the comments of a field that is gone stay",
        "a: 1\n# old\nb: [7] # x\nc: 3\n",
        "a: 1\n# old\n# x\nc: 3\n",
    ),
    case("an emptied map", "a:\n  b: 7 # x\nc: 1\n", "# x\na: {}\nc: 1\n"),
    case(
        "a list becomes a map",
        "env:\n- name: A\n  value: 'on' # first\n- name: B\n  value: x\n",
        "env:\n  A: 'on' # first\n  B: x\n",
    ),
    case(
        "an alias stays when both are converted alike",
        "a: &t\n- x: 1\nb: *t\n",
        "a: &t\n  x: 1\nb: *t\n",
    ),
    case(
        "an alias is written out when only its anchor changes",
        "a: &t\n  x: 1\nb: *t\n",
        "a: &t\n  x: 2\nb:\n  x: 1\n",
    ),
    case("an alias is written out when its anchor goes", "a: &t web\nb: *t\n", "b: web\n"),
    case(
        "an anchor is written once, though a new field is like its value",
        "t:\n- &t\n  name: x\n",
        "t: &t\n  name: x\npod:\n  image: x\n",
    ),
    case(
        "a merge stays when both are converted alike",
        "a: &t\n  image: x\nb:\n  <<: *t\n  c: 1\n",
        "a: &t\n  ref: x\nb:\n  <<: *t\n  c: 2\n",
    ),
    case(
        "a merge is written out when it would bring too much",
        "a: &t {image: x}\nb:\n  <<: [*t]\n  c: 1\n",
        "a: &t {image: x}\nb:\n  c: 1\n  ref: x\n",
    ),
    case(
        "line ends",
        "a: 1\r\nt:\r\n- b: |\r\n    x\r\n",
        "a: 1\r\nt:\r\n  b: |\r\n    x\r\nm:\r\n- 5\r\n",
    ),
    case("wide characters do not shift the marks", "é: '😀' # ü\nb: 1\n", "é: '😀' # ü\nb: 2\n"),
    case(
        "JSON keeps its tabs, escapes and short lists",
        '{\n\t"a": [1, 2.50],\n\t"s": "\\ud83d\\ude00",\n'
        '\t"t": [\n\t\t{\n\t\t\t"x": 1\n\t\t}\n\t]\n}\n',
        '{\n\t"a": [1, 2.50],\n\t"s": "\\ud83d\\ude00",\n\t"t": {\n\t\t"x": 1\n\t},\n'
        '\t"n": {\n\t\t"y": "z"\n\t}\n}\n',
    ),
    case(
        "JSON on one line stays there", '{"a":1,"t":[{"x":1}]}\n', '{"a":1,"t":{"x":1},"n":["z"]}\n'
    ),
]


def value_of(text):
    return json.loads(text) if text.startswith(('{"', "{\n\t")) else load(text)


@pytest.mark.parametrize(("before", "after"), CASES)
def test_only_what_changes_is_changed(before, after):
    assert rewrite(before, value_of(after)) == after


BUSY = """\
# head
kind: 'Thing'  # c1
base: &base
  image: "x:1"  # c2
  mode: 0644
spec:   # c3
  # c4
  copy: *base
  merged:
    <<: *base
    own: !!str 5

  script: |2-  # c5
      indented
    text # no comment
  folded: >
    one
    two
  long: a plain scalar
    on two lines
  next:  # c6
    "below"
  empty:
  ? explicit
  : 1
  items:
  - name: a  # c7
    ports: [80, {port: 443}, x: 1]
    # c8
  -   # c9
    name: b
  - - 1
    - 2
  -
  flow: {
    a: 1,  # c10
    # c11
    b: [],
    c: {d: e}
    # c12
  }
# tail
"""
NEW = [None, True, 7, 1.5, "", "no", "a: b", "x\ny\n", " x\n", "#", "é\u2028", [], {}, [{"k": [1]}]]


def edit(value, chance):
    """One random change of the kinds that steps make."""
    places, parents = [], [value]
    for parent in parents:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                parents.append(parent[key])
    parent, key = chance.choice(places[1:] or places)
    old = parent[key]
    action = chance.choice(["set", "wrap", "nest", "unwrap", "move", "drop"])
    if action in ("set", "wrap", "nest"):
        parent[key] = {"set": copy(chance.choice(NEW)), "wrap": [old], "nest": {"in": old}}[action]
    elif action == "unwrap" and isinstance(old, list) and old:
        parent[key] = old[0]
    else:
        del parent[key]
        value.setdefault("kind", "Thing")
        if action == "move":
            home = chance.choice([p for p in parents if isinstance(p, dict)])
            home[chance.choice([str(key), "renamed"])] = copy(old)


def remarks(text):
    return sorted(re.findall(r"# (?:c\d+|head|tail)", text))


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("reuse", [True, False], ids=["spliced", "afresh"])
def test_any_change_reads_back_with_every_comment(newline, reuse):
    text = BUSY.replace("\n", newline)
    assert rewrite(text, load(text)) == text
    for seed in range(400 if reuse else 50):
        chance, value = random.Random(seed), load(text)
        for _ in range(chance.randint(1, 4)):
            edit(value, chance)
        written = rewrite(text, value, reuse=reuse)
        assert same(load(written), value), seed
        assert remarks(written) == remarks(text), seed
        assert set(re.findall(r"\r?\n", written)) == {newline}, seed


@pytest.mark.parametrize("indent", [None, 2, 4, "\t"])
def test_json_comes_out_as_its_own_formatter_would_write_it(indent):
    original = {
        "kind": "T",
        "spec": {"a": [{"b": 1, "c": ["x"]}], "d": {"e": "f"}, "g": []},
        "h": {"i": 2},
    }
    text = json.dumps(original, indent=indent) + "\n"
    for seed in range(200):
        value = copy(original)
        edit(value, random.Random(seed))
        start, end, written = splice(text, parse_json(text)[0], value)
        result = text[:start] + written + text[end:]
        assert same(json.loads(result), value), seed
        formatted = json.dumps(json.loads(result), indent=indent, ensure_ascii=False) + "\n"
        assert result == formatted.replace("\u2028", "\\u2028"), seed
