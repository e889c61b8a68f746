"""The protocol, bad input and the limits, against a real service."""

import http.client
import json
import random
import re
import resource
import socket
import ssl
import sys
from contextlib import ExitStack

import psutil
import pytest

from convsvc.cluster import canary
from convsvc.sandbox.service import LocalService
from convsvc.server.http.listener import IDLE_LIMIT
from convsvc.server.http.room import BODY_LIMIT
from convsvc.server.service import CONNECTION_LIMIT
from tests.support.calls import (
    GROUP,
    MISBEHAVING,
    V2,
    address,
    assert_converts,
    body_for,
    converted,
    post,
    read_response,
    refused,
    result_of,
    reviewed,
    thing,
    tls_socket,
    trusting,
)
from tests.support.polling import eventually

ENVELOPE = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}


@pytest.fixture(scope="module")
def service():
    with LocalService("--converters", MISBEHAVING, "--timeout", "5", "--workers", "2") as running:
        yield running
        assert not [line for line in running.log().splitlines() if '"level": "error"' in line]
        assert "Traceback" not in running.log()


def headers(length):
    return b"POST /convert HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % length


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.parametrize(
    "layout", [{}, {"sort_keys": True, "indent": 2}], ids=["one line", "sorted and indented"]
)
def test_the_answer_echoes_version_and_uid_and_keeps_the_order(service, version, layout):
    objects = [thing(name="a"), {**thing(name="b"), "apiVersion": V2, "spec": {}}, thing(name="c")]
    request = {"uid": "u-1", "desiredAPIVersion": V2, "objects": objects}
    envelope = {**ENVELOPE, "apiVersion": f"apiextensions.k8s.io/{version}"}

    status, answer = post(service, json.dumps({**envelope, "request": request}, **layout))

    specs = [{"replicas": 3}, {}, {"replicas": 3}]
    expected = [{**o, "apiVersion": V2, "spec": s} for o, s in zip(objects, specs, strict=True)]
    response = {"uid": "u-1", "result": {"status": "Success"}, "convertedObjects": expected}
    assert (status, json.loads(answer)) == (200, {**envelope, "response": response})


def test_a_fragment_without_metadata_gets_what_the_api_server_demands(service):
    fragment = {name: part for name, part in thing().items() if name != "metadata"}
    assert converted(service, fragment)["metadata"] == {}


def test_a_review_of_nothing_succeeds(service):
    assert reviewed(service, [], V2)["response"]["convertedObjects"] == []


def test_values_pass_unchanged(service):
    values = [
        2**63 - 1,
        -(2**63) - 1,
        10**30,
        0.1,
        1e21,
        1.5e-7,
        None,
        "",
        [],
        {},
        "\0",
        "🦉",
        False,
    ]
    for field in ("size", "untouched"):
        spec = converted(service, thing(spec={field: values}))["spec"]
        assert repr(spec["replicas" if field == "size" else field]) == repr(values)


def test_ten_thousand_objects_convert(service):
    objects = [thing(name=f"n{n}", spec={"size": n, "text": "x" * 4000}) for n in range(10_000)]
    before = service.metric("objects_total", from_version="v1", to_version="v2")
    results = reviewed(service, objects, V2)["response"]["convertedObjects"]
    assert [result["spec"]["replicas"] for result in results] == list(range(10_000))
    assert service.metric("objects_total", from_version="v1", to_version="v2") == before + 10_000


def test_a_failure_after_much_has_been_converted_gives_no_objects(service):
    objects = [thing(spec={"text": "x" * 4000}) for _ in range(200)]
    response = reviewed(service, [*objects, thing(kind="Other", name="last")], V2)["response"]
    assert "/last, v1 -> v2" in response["result"]["message"]
    assert "convertedObjects" not in response
    assert len(reviewed(service, objects, V2)["response"]["convertedObjects"]) == 200


def nested(depth, field, **layout):
    obj = thing(name="deep", spec={field: "HERE"})
    review = {**ENVELOPE, "request": {"uid": "u", "desiredAPIVersion": V2, "objects": [obj]}}
    deep = '{"a":[' * (depth // 2) + "]}" * (depth // 2)
    return json.dumps(review, **layout).replace('"HERE"', deep), deep.encode()


@pytest.mark.parametrize("field", ["size", "untouched"])
@pytest.mark.parametrize("layout", [{}, {"sort_keys": True}], ids=["usual order", "sorted"])
def test_nesting_that_the_api_server_stores(service, field, layout):
    body, deep = nested(9000, field, **layout)
    status, answer = post(service, body)
    assert status == 200
    if sys.version_info[:2] == (3, 12):
        assert b"Widget prod/deep" in answer
    else:
        assert deep in answer


def test_nesting_beyond_the_runtime_names_the_object_and_the_limit(service):
    message = result_of(post(service, nested(150_000, "size")[0])[1])["message"]
    # From Python 3.14 the stack's size limits the parser, so the worker may be the one to refuse.
    assert re.match(r"Widget prod/deep\b.*: it is nested more deeply than .*\d levels", message)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"hello\nworld", id="text"),
        pytest.param(b"\xff\xfe\x00", id="binary"),
        pytest.param(b"[]", id="a list"),
        pytest.param(b"[" * 100_000, id="only nesting"),
        pytest.param(json.dumps(ENVELOPE), id="no request"),
        pytest.param(json.dumps({**ENVELOPE, "request": {"uid": 7}}), id="uid is a number"),
        pytest.param(body_for(thing()).replace(b"ConversionR", b"hunter2R"), id="another kind"),
        pytest.param(body_for(thing()).replace(b"k8s.io/v1", b"k8s.io/v9"), id="another version"),
        pytest.param(body_for(thing())[:-5], id="cut short"),
        pytest.param(body_for(thing()) + b"x", id="trailing bytes"),
    ],
)
def test_what_is_no_review_gets_400_and_one_line(service, body):
    before = service.metric("reviews_total", result="bad_request")
    status, text = post(service, body)
    assert status == 400
    assert text.startswith(b"the body is not a ConversionReview: ")
    assert text.count(b"\n") == 1
    assert b"hunter2" not in text
    assert service.metric("reviews_total", result="bad_request") == before + 1


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        pytest.param({"objects": [thing(kind="Wigdet")]}, f"{GROUP}/Widget", id="unknown kind"),
        pytest.param({"desiredAPIVersion": f"{GROUP}/v9"}, "v1, v2", id="unknown version"),
        pytest.param(
            {"objects": [{**thing(), "apiVersion": f"{GROUP}/v9"}]}, "v1, v2", id="source"
        ),
        pytest.param({"desiredAPIVersion": "other.example.com/v2"}, GROUP, id="another group"),
        pytest.param({"desiredAPIVersion": None}, "desiredAPIVersion", id="no desired version"),
        pytest.param({"objects": {}}, "objects", id="objects is no list"),
        pytest.param({"objects": [thing(), 5]}, "Object 2", id="an object is a number"),
        pytest.param({"objects": [None]}, "Object 1", id="an object is null"),
        pytest.param({"objects": [{}]}, "Object 1", id="an object is empty"),
        pytest.param({"objects": [thing(), thing(kind="Gadget")]}, "one kind", id="mixed kinds"),
    ],
)
def test_with_a_uid_a_mistake_is_a_failure_that_says_what_is_known(service, request_, words):
    request = {"uid": 'a "uid"', "desiredAPIVersion": V2, "objects": [thing()], **request_}
    status, answer = post(service, json.dumps({**ENVELOPE, "request": request}))
    response = json.loads(answer)["response"]
    assert (status, response["uid"], response["result"]["status"]) == (200, 'a "uid"', "Failure")
    assert words in response["result"]["message"]


def test_invalid_utf8_in_an_object_never_crashes_a_worker(service):
    for good in (b'"prod"', b'"text"', b'"Widget"'):
        status, _ = post(service, body_for(thing(spec={"size": "text"})).replace(good, b'"\xff"'))
        assert status in (200, 400)
    assert service.metric("worker_restarts_total") == 0


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/convert", 405), ("POST", "/", 404), ("GET", "/metrics", 404)],
)
def test_other_routes(service, method, path, status):
    assert post(service, None, method=method, path=path) == (
        status,
        b"reviews go to POST /convert\n",
    )


def test_any_cutting_of_the_bytes_gives_each_answer_in_order(service):
    """Plain calls, one that is not plain, and pipelining, all on one connection."""
    chance = random.Random(1)
    for _ in range(30):
        bodies = [body_for(thing(), uid=f"u{n}") for n in range(4)]
        requests = [headers(len(body)) + body for body in bodies]
        odd = chance.randrange(1, 8)
        if odd < len(requests):
            requests[odd] = requests[odd].replace(b"Host", b"X-Odd: 1\r\nHost")
        with tls_socket(service) as sock, sock.makefile("rb") as reader:
            uids = []
            while requests:
                count = chance.choice([1, 1, 2])
                batch, requests = requests[:count], requests[count:]
                data = b"".join(batch)
                cut = chance.choice([chance.randrange(1, len(data)), len(batch[0])])
                sock.sendall(data[:cut])
                sock.sendall(data[cut:])
                for _ in batch:
                    assert reader.readline() == b"HTTP/1.1 200 OK\r\n"
                    length = int(http.client.parse_headers(reader)["Content-Length"])
                    response = json.loads(reader.read(length))["response"]
                    assert response["result"] == {"status": "Success"}
                    uids.append(response["uid"])
        assert uids == ["u0", "u1", "u2", "u3"]


def test_a_chunked_body_and_expect_continue(service):
    body = body_for(thing())
    assert result_of(post(service, iter([body[:9], body[9:]]))[1]) == {"status": "Success"}
    assert post(service, iter([body[:-3]]))[0] == 400
    assert (
        "not allowed" in result_of(post(service, iter([body_for(thing("refuse"))]))[1])["message"]
    )
    with tls_socket(service) as sock:
        sock.sendall(headers(len(body)).replace(b"Host", b"Expect: 100-continue\r\nHost"))
        assert sock.recv(100).startswith(b"HTTP/1.1 100 ")
        sock.sendall(body)
        assert result_of(read_response(sock)[1]) == {"status": "Success"}


@pytest.mark.parametrize("size", [100, 30_000, 200_000, 500_000])
@pytest.mark.parametrize("extra_header", [b"", b"X-Odd: 1\r\n"], ids=["shortcut", "aiohttp"])
def test_a_canary_is_answered_however_it_arrives(service, size, extra_header):
    obj = {"apiVersion": "a.b.convsvc.internal/v1", "kind": canary.KIND, "there": "x" * size}
    body = body_for({**obj, "nonce": "n"}, to="a.b.convsvc.internal/v2")
    counted = service.metric("reviews_total")
    with tls_socket(service) as sock:
        sock.sendall(headers(len(body)).replace(b"Host", extra_header + b"Host"))
        for start in range(0, len(body), 2**14):
            sock.sendall(body[start : start + 2**14])
            service.get("/livez")  # The front reads this piece before the next is sent.
        (answer,) = json.loads(read_response(sock)[1])["response"]["convertedObjects"]
        assert sock.recv(1) == b"", "the next canary must need a new connection"
    assert (answer["proof"], answer["there"]) == (canary.proof("n"), obj["there"])
    assert service.metric("reviews_total") == counted


def test_a_body_that_is_declared_too_large_is_refused_unread(service):
    with tls_socket(service) as sock:
        sock.sendall(headers(BODY_LIMIT + 1))
        status, text = read_response(sock)
    assert (status, b"limit of 128 MiB" in text) == (413, True)


def test_a_chunked_body_is_refused_at_the_limit_with_its_uid(service):
    chunks = [body_for(thing())[:-3], *[b" " * 2**20] * 129]
    with tls_socket(service) as sock:
        sock.sendall(b"POST /convert HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
        for chunk in chunks:
            sock.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        assert "limit of 128 MiB" in result_of(read_response(sock)[1])["message"]


def test_bytes_in_flight_are_limited_and_small_calls_go_on(service):
    with ExitStack() as stack:
        first, second = (stack.enter_context(tls_socket(service)) for _ in range(2))
        for sock in (first, second):
            sock.sendall(headers(BODY_LIMIT) + body_for(thing())[:-3])
            for _ in range(113):
                sock.sendall(b" " * 2**20)
        assert "as its memory allows" in result_of(read_response(second)[1])["message"]
        assert_converts(service)
    eventually(lambda: service.metric("reviews_in_flight") == 0)


def test_slow_and_silent_callers_are_cut_off_and_an_idle_one_is_kept(service):
    assert IDLE_LIMIT > 90
    with ExitStack() as stack:
        idle, no_body, half_body, half_headers = (
            stack.enter_context(tls_socket(service)) for _ in range(4)
        )
        no_handshake = stack.enter_context(socket.create_connection(address(service), timeout=60))
        no_body.sendall(headers(BODY_LIMIT))
        half_body.sendall(headers(9999) + body_for(thing())[:-3])
        half_headers.sendall(b"POST /convert HTTP/1.1\r\nHo")
        assert_converts(service)

        assert read_response(no_body)[0] == 408
        assert "did not arrive" in result_of(read_response(half_body)[1])["message"]
        assert read_response(half_headers)[0] == 408
        assert no_handshake.recv(1) == b""
        body = body_for(thing())
        idle.sendall(headers(len(body)) + body)
        assert result_of(read_response(idle)[1]) == {"status": "Success"}


def test_idle_connections_cannot_lock_a_caller_out(service):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    with ExitStack() as stack:
        for _ in range(CONNECTION_LIMIT + 50):
            stack.enter_context(socket.create_connection(address(service)))
        assert_converts(service)
        assert service.metric("connections") <= CONNECTION_LIMIT
        assert service.metric("connections_dropped_total", cause="limit") > 0


def test_probes_hang_ups_and_plain_http_leak_nothing(service):
    front = psutil.Process(service.process.pid)
    eventually(lambda: service.metric("connections") == 0 and service.metric("workers") == 3)
    descriptors = front.num_fds()
    body = body_for(thing("sleep", seconds=0.01))
    large = body_for(thing(spec={"text": "x" * 2**22}))
    for _ in range(5):
        socket.create_connection(address(service)).close()
        with socket.create_connection(address(service), timeout=60) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
            assert not plain.recv(100).startswith(b"HTTP")
        for sent in (
            b"",
            headers(99) + b"{",
            headers(len(body)) + body,
            headers(len(large)) + large,
        ):
            with tls_socket(service) as sock:
                sock.sendall(sent)
        with tls_socket(service) as sock:
            sock.sendall(b"hunter2 \x00\r\n\r\n")
            status, text = read_response(sock)
            assert (status, text.count(b"\n")) == (400, 1)
    eventually(lambda: service.metric("connections") == service.metric("reviews_in_flight") == 0)
    eventually(lambda: front.num_fds() <= descriptors)
    assert service.metric("connections_dropped_total", cause="handshake") >= 5
    assert "hunter2" not in service.log()
    assert_converts(service)


def test_tls_1_2_is_served(service):
    context = trusting(service)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    plain = socket.create_connection(address(service))
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as sock:
        assert sock.version() == "TLSv1.2"


def test_converters_tells_each_kinds_state_and_last_error(service):
    message = refused(service, thing("refuse", kind="Sprocket"))
    report = json.loads(service.get("/converters")[1])
    (sprocket,) = [entry for entry in report["converters"] if entry["kind"] == "Sprocket"]
    assert "Sprocket prod/" in message
    pages = [service.get(page)[1] for page in ("/converters", "/metrics", "/readyz?verbose")]
    assert not any(word in page for page in pages for word in ("prod/", "spec.job", "not allowed"))
    assert sprocket["lastError"] == "to v2: error"
    expected = {"versions": ["v1", "v2"], "source": str(MISBEHAVING), "state": "ready"}
    assert expected.items() <= sprocket.items()
