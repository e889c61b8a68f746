import json

import pytest
from msgspec import Raw

from convsvc.kube import review
from convsvc.kube.review import Head

OBJECT = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"uid": "not this"}}
BODY = review.request("705ab4f5-6393", [OBJECT], "example.com/v2")
HEAD = Head("apiextensions.k8s.io/v1", "705ab4f5-6393", "example.com/v2", "Widget")


def test_the_api_servers_order_is_read_from_the_first_bytes():
    assert review.peek(BODY[: BODY.index(b"metadata")]) == HEAD


def test_a_start_that_is_cut_anywhere_gives_the_head_or_nothing():
    assert {review.peek(BODY[:length]) for length in range(len(BODY))} == {None, HEAD}


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(json.dumps(json.loads(BODY), sort_keys=True).encode(), id="sorted keys"),
        pytest.param(BODY.replace(b'"kind":"W', b'"data":{"kind":"X"},"kind":"W'), id="inner kind"),
        pytest.param(BODY.replace(b"Widget", rb"\u0057idget"), id="escapes"),
    ],
)
def test_any_other_spelling_is_read_in_full(body):
    assert review.peek(body) is None
    assert review.read_head(body) == HEAD


def test_brackets_in_strings_do_not_count_as_nesting():
    deep = b'"z":["]]\\"}[",' + b"[" * 200_000 + b"]" * 200_001 + b',"kind":"W'
    assert review.read_head(BODY.replace(b'"kind":"W', deep)) == HEAD


@pytest.mark.parametrize("objects", [[], [b"{}"], [b'{"a":1}', b'{"b":2}']])
def test_an_answer_carries_its_objects(objects):
    response = json.loads(b",".join(objects).join(review.success(HEAD)))["response"]
    assert response["convertedObjects"] == [json.loads(each) for each in objects]


@pytest.mark.parametrize("depth", [1, 20_000])
def test_the_only_object_has_a_name_however_deep_it_is(depth):
    spec = b"[" * depth + b"]" * depth
    obj = b'{"apiVersion":"a.b/v1","kind":"Pen","metadata":{"name":"p"},"spec":%b}' % spec
    assert str(review.only_object(review.request("uid", [Raw(obj)], "a.b/v2")).name) == "Pen p"
