import json
import random
import subprocess

import pytest
import yaml as pyyaml

from convsvc.sandbox.tools import tool
from convsvc.yaml.codec import MAX_DEPTH, YamlError, dump, load, load_all

READINGS = [
    ("no", False),
    ("y", True),
    ("Off", False),
    ("nO", "nO"),
    ("'no'", "no"),
    ("~", None),
    ("", None),
    ("None", "None"),
    ("0644", 420),
    ("0o17", 15),
    ("089", 89),
    ("0x1F", 31),
    ("-0b11", -3),
    ("1_000", 1000),
    ("1e3", 1000),
    ("1.0", 1),
    ("1.10", 1.1),
    (".5", 0.5),
    ("1e999", "1e999"),
    ("0x1ffffffffffffffff", "0x1ffffffffffffffff"),
    ("9223372036854775807", 2**63 - 1),
    ("1.2.3", "1.2.3"),
    ("2024-01-02", "2024-01-02"),
    ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"),
    ("12:30:45", "12:30:45"),
    ("=", "="),
    ("<<", "<<"),
    ("${env:HOST}:4317", "${env:HOST}:4317"),
    ("!!str 12", "12"),
    ("!!int '12'", 12),
    ("!!binary aGk=", "hi"),
    ("!custom 12", "12"),
    ("!!python/object/apply:os.getcwd []", []),
    ("{1: a, on: b, 1.5: c, 0x10: d}", {"1": "a", "true": "b", "1.5": "c", "16": "d"}),
    ("{a: 1, a: 2}", {"a": 2}),
    ("{<<: {a: 1, b: 1}, a: 2}", {"a": 2, "b": 1}),
    ("{a: 2, <<: {a: 1}}", {"a": 1}),
    ("{<<: [{a: 1}, {a: 2, b: 2}]}", {"a": 1, "b": 2}),
    ("{'<<': {a: 1}}", {"<<": {"a": 1}}),
    ("[&x {a: [1]}, *x, &x 2, *x]", [{"a": [1]}, {"a": [1]}, 2, 2]),
]
PIECES = [
    *"0179_.-+eExob:#'\"\\=<>&*!|%@`{[,? \t\n\r\x00\x85\u2028\ufeffé😀yn~",
    *["no", "null", "---", "...", "2024-01-02", ".inf", "<<", "\n", "\n "],
]
MANIFEST = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a}\n"


def read_by_kubectl(text):
    result = subprocess.run(
        [tool("kubectl"), "--kubeconfig=/dev/null", "label", "--local", "-f-", "-ojson", "a=b"],
        input=(MANIFEST + text).encode(),
        capture_output=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["spec"]


def exact(value):
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(("text", "expected"), READINGS)
def test_reads(text, expected):
    assert exact(load(f"key: {text}")) == exact({"key": expected})


def test_kubectl_reads_the_same():
    text = "spec:\n" + "".join(f"- {text}\n" for text, _ in READINGS)
    assert exact(read_by_kubectl(text)) == exact([expected for _, expected in READINGS])


def test_kubectl_reads_generated_numbers_the_same():
    rng = random.Random(1)
    words = {"".join(rng.choices("00179__..-+eExob", k=rng.randint(2, 6))) for _ in range(20_000)}
    text = "spec:\n" + "".join(f"- a: {word}\n" for word in sorted(words))
    pairs = zip(sorted(words), load(text)["spec"], read_by_kubectl(text), strict=True)
    # kubectl writes large floats out in full, so those are compared as floats.
    differing = [
        (word, ours, theirs)
        for word, ours, theirs in pairs
        if ours != theirs and not (type(ours["a"]) is float and ours["a"] == float(theirs["a"]))
    ]
    assert differing == []


def test_what_is_dumped_reads_back_in_every_parser():
    rng = random.Random(2)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(0, 5))) for _ in range(3000)]
    others = [None, True, 0, -(2**63), 0.5, 1e21, 1.5e-7, [], {}, [[{}]], "word " * 100]
    value = {"spec": [others, *({text: text} for text in texts)]}
    text = dump(value)
    assert exact(load(text)) == exact(value)
    assert exact(read_by_kubectl(text)) == exact(value["spec"])
    assert exact(pyyaml.load(text, pyyaml.CSafeLoader)) == exact(value)


def test_dump_is_plain_block_style():
    shared = ["x"]
    value = {"b": shared, "a": shared, "text": "one\ntwo\n", "mode": "0644", "big": 10**30}
    assert dump(value) == f'b:\n- x\na:\n- x\ntext: |\n  one\n  two\nmode: "0644"\nbig: {10**30}\n'
    assert dump({"b": 1, "a": 2}, sort_keys=True) == "a: 2\nb: 1\n"
    assert load(dump(value)) == value


@pytest.mark.parametrize("value", [float("nan"), float("inf"), {1}, b"x", "\ud800"], ids=ascii)
def test_dump_refuses_what_json_cannot_hold(value):
    with pytest.raises(YamlError):
        dump({"a": value})


def test_documents():
    text = "---\n# nothing\n---\na: 1\n---\n- 2\n---\n"
    assert load_all(text) == [{"a": 1}, [2]]
    assert load("a: 1\n---\nb: 2") == {"a": 1}
    assert load("# nothing") is None


def test_an_alias_is_a_copy():
    first, second = load("[&a {b: []}, *a]")
    assert first["b"] is not second["b"]


def bomb(levels, base):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {base}", *lines])


@pytest.mark.parametrize(
    ("text", "problem", "line"),
    [
        pytest.param(bomb(30, "[]"), "aliases expand to more than 3 MiB", 7, id="alias bomb"),
        pytest.param(bomb(3, "s" * 100_000), "aliases expand", 3, id="long string bomb"),
        pytest.param("[" * 1_000_000, "deeper than 500", 1, id="flow nesting"),
        pytest.param("- " * 500_000, "deeper than 500", 1, id="block nesting"),
        pytest.param(
            f"- &a {'[' * 300}{']' * 300}\n- {'[' * 300}*a{']' * 300}",
            "deeper than 500",
            2,
            id="nesting through an alias",
        ),
        pytest.param("a: &secret [*secret]", "alias of itself", 1, id="cycle"),
        pytest.param("a: 1\nb: *secret", "names no anchor", 2, id="unknown alias"),
        pytest.param("a: .inf", "no .inf or .nan", 1, id="infinity"),
        pytest.param("~: secret", "a key is null", 1, id="null key"),
        pytest.param("[secret]: 1", "a key is null, a list", 1, id="list key"),
        pytest.param("<<: secret", "<< takes a mapping", 1, id="merge of text"),
        pytest.param("a: !!int secret", "does not fit its tag !!int", 1, id="wrong tag"),
        pytest.param("```yaml\nsecret: 1\n```", "Markdown's fence", 1, id="pasted fence"),
        pytest.param("a:\xa0secret\nb: 1", "no-break space", 1, id="pasted no-break space"),
        pytest.param("secret\nb: 1", "mapping values are not allowed", 2, id="colon forgotten"),
        pytest.param("a: @secret", "needs quotes", 1, id="cron macro"),
        pytest.param("a:\n\tb: secret", "indent with spaces", 2, id="tab"),
        pytest.param("a: 'secret\nb: 1\n", "quoted scalar from line 1", 3, id="open quote"),
        pytest.param("é: 1\nb: secret\x00", "control characters", 2, id="NUL"),
        pytest.param("secret\ud800", "not valid Unicode", None, id="lone surrogate"),
    ],
)
def test_refuses_without_quoting_the_text(text, problem, line):
    with pytest.raises(YamlError, match=problem) as caught:
        load(text)
    assert caught.value.line == line
    assert "secret" not in str(caught.value)


def test_the_deepest_document_is_read_and_written():
    text = dump(load("[" * MAX_DEPTH + "]" * MAX_DEPTH))
    assert len(text) < 3 * MAX_DEPTH
    assert dump(load(text)) == text
    with pytest.raises(YamlError, match="deeper"):
        dump([load(text)])


def test_the_limit_on_aliases_is_for_each_document_and_a_file_of_bombs_has_one_too():
    assert len(load_all(f"---\na: &t {'x' * 4000}\nb: *t\n" * 800)) == 800
    small_bomb = f"---\na: &a {'x' * 1000}\nb: &b [{'*a,' * 40}]\nc: [{'*b,' * 40}]\n"
    assert load_all(small_bomb)
    with pytest.raises(YamlError, match="aliases expand"):
        load_all(small_bomb * 100)
