"""The proxy in a real service, in front of a webhook that is another program."""

import json
import socket
from contextlib import ExitStack, closing

import httpx2
import pytest

from convsvc.cluster.annotations import REPLACED, Replaced
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.sandbox.service import LocalService
from convsvc.server.preflight.run import preflight
from convsvc.server.settings import Settings
from convsvc.server.upstream.flags import SecretKey, read_flags
from convsvc.tls.issue import new_ca, new_leaf
from tests.support import calls
from tests.support.calls import admitted, at_once, body_for, converted, post, refused, reviewed
from tests.support.front import upstreams_for
from tests.support.installation import silent_port
from tests.support.polling import eventually
from tests.support.vendor import PATH, Vendor, kiln

GROUP = "pottery.example.com"
V1, V2 = f"{GROUP}/v1", f"{GROUP}/v2"
# Every faulty answer of the vendor holds this, as a message that quotes an object would.
VALUE = "at 9999"


def proxy_for(vendor, *flags, groups=(GROUP,)):
    kinds = [f"--upstream={group}/Kiln={vendor.url}" for group in groups]
    return LocalService(*kinds, "--upstream-ca-file", vendor.ca_file, *flags)


def hot(name="first", group=GROUP, **more):
    return kiln(group, "v1", name, **{"heat": 900} | more)


def problems(service):
    return {each["reason"]: each for each in json.loads(service.get("/converters")[1])["problems"]}


@pytest.fixture(scope="module")
def running():
    with Vendor() as vendor, proxy_for(vendor, "--timeout=3") as service:
        converted(service, hot(), V2)
        yield vendor, service


@pytest.fixture
def vendor(running):
    before = dict(running[0].settings)
    yield running[0]
    running[0].set(**before)
    converted(running[1], hot(), V2)


@pytest.fixture
def service(running):
    return running[1]


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.parametrize("fault", [None, "failure", "chunked", "until-close"])
def test_the_answer_is_passed_on_byte_for_byte(vendor, service, version, fault):
    body = body_for(hot(fault=fault, note="é\u2028<", big=2**64, real=1.0), hot("second"), to=V2)
    body = body.replace(b"k8s.io/v1", f"k8s.io/{version}".encode())
    headers = {"Content-Type": "application/json"}
    direct = httpx2.post(vendor.url, content=body, headers=headers, verify=False, trust_env=False)
    direct = direct.content
    assert (b"Failure" if fault == "failure" else b'"celsius": 900') in direct
    assert post(service, body) == (200, direct)
    assert vendor.calls()[-1]["review"] == f"apiextensions.k8s.io/{version}"
    assert vendor.calls()[-1]["path"] == PATH


def test_calls_count_in_the_usual_series(service):
    def counts():
        objects = service.metric("objects_total", group=GROUP, from_version="v1", to_version="v2")
        return service.metric("reviews_total", to_version="v2", result="success"), objects

    reviews, objects = counts()
    reviewed(service, [hot("a"), hot("b")], V2)
    assert counts() == (reviews + 1, objects + 2)
    assert service.metric("converter_info", kind="Kiln", revision="upstream") == 1
    assert service.metric("converter_ready", kind="Kiln") == 1
    eventually(lambda: service.metric("upstream_up", kind="Kiln") == 1)


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("hang", "silence", "did not answer within"),
        ("trickle", "silence", "did not answer within"),
        ("close", "connection", "closed the connection without an answer"),
        ("http-500", "answer", "answered HTTP 500"),
        ("not-http", "answer", "it is not HTTP"),
        ("not-json", "answer", "it is not a ConversionReview"),
        ("cut-short", "answer", "it is not a ConversionReview"),
        ("endless", "answer", "far larger than the request"),
        ("wrong-uid", "answer", "another uid"),
        ("no-envelope", "answer", "another uid"),
        ("no-objects", "answer", "the count of objects is 0, and not 1"),
        ("wrong-version", "answer", "not in the desired apiVersion"),
        ("wrong-kind", "answer", "changes the object's kind"),
        ("renamed", "answer", "changes metadata.name"),
        ("bad-label", "answer", "metadata.labels.heat: the value is not valid in a label"),
        ("large-annotation", "answer", "larger than 256 KiB"),
    ],
)
def test_a_fault_names_the_object_the_upstream_and_the_cause(vendor, service, fault, cause, words):
    def counts():
        result = "timeout" if cause == "silence" else "error"
        failed = service.metric("reviews_total", kind="Kiln", to_version="v2", result=result)
        return failed, service.metric("upstream_failures_total", kind="Kiln", cause=cause)

    failed, by_cause = counts()
    message = refused(service, hot(fault, fault=fault), V2)
    assert message.startswith(f"Kiln default/{fault}, v1 -> v2: the upstream {vendor.url} ")
    assert words in message
    assert "Fix: " in message
    assert counts() == (failed + 1, by_cause + 1)
    eventually(lambda: f"default/{fault}" in service.log())
    assert VALUE not in message + service.log()
    assert f"{vendor.url} ({cause})" in problems(service)["ConversionFailing"]["message"]
    assert converted(service, hot(), V2)["spec"] == {"celsius": 900}


def test_its_own_failure_is_counted_and_logged_without_its_words(service):
    before = service.metric("upstream_failures_total", cause="failure")
    assert refused(service, hot("own", fault="failure"), V2) == f"the kiln is too hot {VALUE}"
    assert service.metric("upstream_failures_total", cause="failure") == before + 1
    eventually(lambda: "default/own" in service.log())
    assert VALUE not in service.log()


def test_of_several_objects_the_faulty_one_is_named(service):
    objects = [hot("a"), hot("b", fault="renamed")]
    message = reviewed(service, objects, V2)["response"]["result"]["message"]
    assert message.startswith("Kiln default/b, v1 -> v2: ")


def test_in_v1beta1_an_answer_needs_no_envelope(service):
    body = body_for(hot(fault="no-envelope"), to=V2).replace(b"k8s.io/v1", b"k8s.io/v1beta1")
    response = json.loads(post(service, body)[1])["response"]
    assert (response["uid"], response["convertedObjects"][0]["spec"]) == ("uid-1", {"celsius": 900})


def test_a_large_review_and_a_deep_object_are_forwarded(service):
    objects = [hot(f"k{n}", note="x" * 10_000) for n in range(500)]
    answered = reviewed(service, objects, V2)["response"]["convertedObjects"]
    assert [obj["spec"] for obj in answered] == [{"note": "x" * 10_000, "celsius": 900}] * 500
    deep = json.loads("[" * 700 + "]" * 700)
    assert converted(service, hot(deep=deep), V2)["spec"]["deep"] == deep


def test_a_connection_is_kept_and_one_that_was_closed_meanwhile_costs_no_call(vendor, service):
    for _ in range(3):
        converted(service, hot(), V2)
    assert len({call["port"] for call in vendor.calls()[-3:]}) == 1
    vendor.set(fault="close-used")
    assert converted(service, hot("again"), V2)["spec"] == {"celsius": 900}
    lost, repeated = vendor.calls()[-2:]
    assert lost["names"] == repeated["names"] == ["again"]


def test_made_up_versions_add_no_series(service):
    for n in range(20):
        assert "no conversion" in refused(service, hot(), f"{GROUP}/v{n}x")
    assert "v7x" not in service.get("/metrics")[1]


@pytest.mark.parametrize("update", [False, True], ids=["create", "update"])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("failure", f"It said: the kiln is too hot {VALUE}"),
        ("hang", "did not answer"),
        ("close", "closed the connection"),
        ("renamed", "changes metadata.name"),
    ],
)
def test_the_guard_refuses_what_the_upstream_cannot_convert(vendor, service, update, fault, words):
    before = service.metric("guard_refusals_total", kind="Kiln", reason="unconvertible")
    write = hot("bad", fault=fault), hot("bad") if update else None
    # On a busy machine the control may come too late, and the guard then does not judge.
    allowed, message = eventually(lambda: (said := admitted(service, *write))[0] != 500 and said)
    assert allowed is False
    assert message.startswith(f"Kiln default/bad, v1 -> v2: the upstream {vendor.url} ")
    assert words in message
    assert service.metric("guard_refusals_total", kind="Kiln", reason="unconvertible") == before + 1
    assert VALUE not in service.log()


def test_the_guard_lets_a_bad_object_be_changed_and_repaired(service):
    bad = hot(fault="failure")
    assert admitted(service, hot()) == (True, None)
    assert admitted(service, hot(fault="failure", heat=1), bad) == (True, None)
    assert admitted(service, hot(), bad) == (True, None)
    assert admitted(service, bad, path="/mutate") == (True, None)


@pytest.mark.parametrize(
    "broken",
    [{"fault": "hang"}, {"fault": "http-500"}, {"fault": "failure"}, {"versions": ["v1"]}],
    ids=str,
)
def test_the_guard_blames_no_object_for_an_upstream_that_fails_on_all(vendor, service, broken):
    converted(service, hot(), V2)
    vendor.set(**broken)
    status, text = admitted(service, hot("innocent"))
    assert (status, vendor.url in text) == (500, True)


def test_the_guard_speaks_the_review_version_that_the_upstream_has_answered(vendor, service):
    vendor.set(reviews=["v1beta1"])
    post(service, body_for(hot(), to=V2).replace(b"k8s.io/v1", b"k8s.io/v1beta1"))
    assert admitted(service, hot()) == (True, None)
    assert admitted(service, hot(fault="failure"), hot())[0] is False


def test_the_guard_blames_no_object_for_one_lost_call_or_for_a_hurried_one(vendor, service):
    converted(service, hot(), V2)
    vendor.set(fault="hang")
    with at_once(lambda _: admitted(service, hot("unlucky"), hot()), [1]) as (answer,):
        eventually(lambda: vendor.calls()[-1]["names"] == ["unlucky"])
        vendor.set(fault=None)
    assert answer.result()[0] is not False
    assert admitted(service, hot(fault="hang"), hot(), path="/validate?timeout=1s")[0] == 500


def test_a_review_may_fill_its_share_and_a_larger_one_names_the_limit(vendor):
    with proxy_for(vendor, "--memory-limit=512Mi", "--timeout=60") as service:
        objects = [hot(f"k{n}", note="x" * 2**20) for n in range(22)]
        assert len(reviewed(service, objects[:18], V2)["response"]["convertedObjects"]) == 18
        said = reviewed(service, objects, V2)["response"]["result"]["message"]
        assert "over about 21 MiB is not forwarded" in said


def test_the_preflight_finds_a_wrong_path(service):
    flags = {"preflight": True, "upstream_ca_file": [str(service.ca_file)], "timeout": 30}
    for path, passes in (("", True), ("s", False)):
        upstream = [f"{GROUP}/Oven={service.url}{path}"]
        [line], passed = preflight(Settings.read(flags | {"upstream": upstream}, {}))
        assert (passed, "answered HTTP 404" in line) == (passes, not passes)


@pytest.mark.parametrize(
    "config",
    [
        {"service": {"namespace": {}, "name": "a"}},
        {"service": {"namespace": "a", "name": "a", "port": "443/x"}},
        {"service": {"namespace": "a", "name": "a\r\nVia: b"}},
        {"service": {"namespace": "convsvc", "name": "convsvc"}},
        {"url": "http://a/"},
        {"url": "https://a/", "caBundle": "!!!"},
        {"url": "https://a/", "caBundle": 7},
        {},
    ],
    ids=str,
)
def test_a_damaged_record_is_a_problem_that_names_it(vendor, config):
    flags = {
        "upstream": [f"{GROUP}/Kiln"],
        "wire": [f"kilns.{GROUP}"],
        "service": "convsvc/convsvc",
    }
    upstreams = upstreams_for(Settings.read(flags, {}))
    crd = vendor.crd(GROUP, target=ServiceRef("convsvc", "convsvc"))
    record = Replaced(conversion={"webhook": {"clientConfig": config}})
    crd["metadata"]["annotations"] = record.as_annotation()
    upstreams.take_crd(f"kilns.{GROUP}", Crd(crd))
    [problem] = upstreams.problems()
    assert REPLACED in problem.message
    assert upstreams.addresses() == {}


def test_a_new_ca_fails_no_call_and_the_old_one_is_no_longer_trusted(tmp_path):
    with Vendor() as vendor:
        (ca := tmp_path / "ca.crt").write_bytes(vendor.ca_pem)
        flags = f"--upstream={GROUP}/Kiln={vendor.url}", f"--upstream-ca-file={GROUP}/Kiln={ca}"
        with LocalService(*flags, "--timeout=20", "--canary-period=1h") as service:
            vendor.set(fault="until-close")  # So that each call makes a handshake.
            converted(service, hot(), V2)
            vendor.rotate()
            ca.write_bytes(vendor.ca_pem)
            converted(service, hot(), V2)
            sent = len(vendor.calls())
            vendor.rotate()
            assert "no valid CA of its bundle signed" in refused(service, hot(), V2)
            assert len(vendor.calls()) == sent
            assert service.metric("upstream_failures_total", cause="certificate") == 1


def test_a_fault_shows_with_no_call_and_a_ca_that_is_taken_away_stops_counting(tmp_path):
    with Vendor() as vendor:
        (ca := tmp_path / "ca.crt").write_bytes(vendor.ca_pem)
        flags = f"--upstream={GROUP}/Kiln={vendor.url}", f"--upstream-ca-file={ca}"
        with LocalService(*flags, "--timeout=20", "--canary-period=0.2") as service:
            converted(service, hot(), V2)
            ca.write_text("half written")
            eventually(lambda: "holds no PEM" in str(problems(service)))
            converted(service, hot(), V2)
            ca.write_bytes(new_ca("another", 3600).cert_pem)
            eventually(lambda: "no valid CA" in str(problems(service)))
            assert "no valid CA" in refused(service, hot(), V2)
            assert service.metric("upstream_up") == 0
            ca.write_bytes(vendor.ca_pem)
            eventually(lambda: "UpstreamDown" not in problems(service))
            vendor.stop()
            eventually(lambda: "connection refused" in str(problems(service).get("UpstreamDown")))
            assert "cannot be reached: connection refused" in refused(service, hot(), V2)
            assert admitted(service, hot())[0] == 500
            assert service.get("/readyz")[0] == 200


def test_an_address_that_is_no_webhook_says_what_it_is(vendor, service):
    with silent_port() as (_, silent):
        plain = service.ops_url.replace("http:", "https:")
        urls = {"Silent": f"https://127.0.0.1:{silent}/", "Plain": plain}
        flags = [f"--upstream={GROUP}/{kind}={url}" for kind, url in urls.items()]
        with LocalService(*flags, "--upstream-ca-file", vendor.ca_file) as proxy:
            assert "did not accept a connection" in refused(proxy, hot() | {"kind": "Silent"}, V2)
            assert "failed the TLS handshake" in refused(proxy, hot() | {"kind": "Plain"}, V2)
            assert "no converter for" in refused(proxy, hot(), V2)


def test_a_stuck_upstream_costs_no_worker_and_no_other_kind_a_call():
    other = "other.example.com"
    limits = "--memory-limit=512Mi", "--timeout=5m", "--converters", calls.MISBEHAVING
    with ExitStack() as stack:
        vendor = stack.enter_context(Vendor())
        service = stack.enter_context(proxy_for(vendor, *limits, groups=[GROUP, other]))
        stuck = [stack.enter_context(closing(calls.connect(service))) for _ in range(200)]
        for connection in stuck:
            connection.request("POST", "/convert", body_for(hot(fault="hang"), to=V2))
        eventually(lambda: service.metric("reviews_total") + len(vendor.calls()) == 200)
        # This memory limit allows 341 connections, of which one kind's upstream may hold 3/8.
        assert service.metric("reviews_in_flight") == len(vendor.calls()) in range(120, 130)
        assert "as there is room for" in refused(service, hot(), V2)
        assert service.metric("workers", state="busy") == 0
        calls.assert_converts(service)
        converted(service, hot(group=other), f"{other}/v2")
        vendor.stop()
        for connection in stuck:
            assert calls.result_of(connection.getresponse().read())["status"] == "Failure"
        assert "connection refused" in refused(service, hot(), V2)


def test_two_proxies_that_lead_to_each_other_refuse_the_call(tmp_path):
    ca = new_ca("both", 3600)
    new_leaf(ca, ["127.0.0.1"], 3600).write(tmp_path)
    (tmp_path / "ca.crt").write_bytes(ca.cert_pem)
    common = "--cert-dir", tmp_path, "--upstream-ca-file", tmp_path / "ca.crt", "--timeout=20"
    with closing(socket.create_server(("127.0.0.1", 0))) as held:
        port = held.getsockname()[1]
        to_second = f"--upstream={GROUP}/Kiln=https://127.0.0.1:{port}/convert"
        with LocalService(to_second, *common) as first:
            held.close()
            with LocalService(f"--upstream={GROUP}/Kiln={first.url}", f"--port={port}", *common):
                first.ca_file = tmp_path / "ca.crt"
                assert "leads back to a convsvc proxy" in refused(first, hot(), V2)
                assert first.metric("reviews_total") == 1


def test_a_kind_has_an_upstream_or_a_converter(vendor):
    upstream = f"--upstream={calls.GROUP}/Widget={vendor.url}"
    flags = upstream, "--upstream-ca-file", vendor.ca_file, "--converters", calls.MISBEHAVING
    with pytest.raises(ConvsvcError, match="Widget has both an --upstream and the converter"):
        LocalService(*flags).__enter__()


def flags_of(ca, **flags):
    flags = {
        name: [t.replace("CA", str(ca)) for t in v] if isinstance(v, list) else v
        for name, v in flags.items()
    }
    return read_flags(Settings.read(flags, {}))


def test_each_kind_may_have_a_ca_of_its_own(vendor):
    flags = flags_of(
        vendor.ca_file,
        upstream=["a.io/A=https://a:1/x=y", "a.io/B", "a.io/C"],
        upstream_ca_file=["CA"],
        upstream_ca_secret=["a.io/B=ns/certs:ca-cert.pem", "a.io/C=ns/certs"],
        service="convsvc/convsvc",
        wire=["bs.a.io"],
    )
    assert flags == {
        "a.io/A": ("https://a:1/x=y", vendor.ca_file),
        "a.io/B": (None, SecretKey("ns", "certs", "ca-cert.pem")),
        "a.io/C": (None, SecretKey("ns", "certs", "ca.crt")),
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"upstream": ["Kiln=https://me:secret@a/"]}, "not GROUP/KIND"),
        ({"upstream": ["a.io/v1/Kiln=https://a/"]}, "not GROUP/KIND"),
        ({"upstream": ["a.io/K"]}, "has no address"),
        ({"upstream": ["a.io/K"], "service": "a/b", "wire": ["ks.b.io"]}, "has no address"),
        ({"upstream": ["a.io/K="]}, "not https"),
        ({"upstream": ["a.io/K=http://a/"]}, "not https"),
        ({"upstream": ["a.io/K=https://a:99999/"]}, "port is malformed"),
        ({"upstream": ["a.io/K=https://me:secret@a/"]}, "no user"),
        ({"upstream": ["a.io/K=https://a/x\r\nVia: y"]}, "no user, query, fragment, space"),
        ({"upstream": ["a.io/K=https://a/", "a.io/K=https://b/"]}, "twice"),
        ({"upstream": ["a.io/K=https://a/"], "upstream_ca_file": []}, "a URL and no CA"),
        ({"upstream": ["a.io/K=https://a/"], "upstream_ca_file": ["CA.x"]}, "cannot read"),
        ({"upstream": ["a.io/K=https://a/"], "upstream_ca_file": [__file__]}, "no PEM"),
        ({"upstream": ["a.io/K=https://a/"], "upstream_ca_file": ["a.io/L=CA"]}, "no --upstream"),
        ({"upstream": []}, "no --upstream"),
        ({"upstream": ["a.io/K=https://a/"], "upstream_ca_secret": ["a/b"]}, "needs --service"),
        ({"upstream": ["a.io/K=https://a/"], "upstream_ca_secret": ["b"]}, "not NS/NAME"),
        ({"upstream": ["a.io/K"], "upstream_ca_secret": ["a/b"], "service": "a/b"}, "two CAs"),
        ({"upstream": ["a.io/K=https://localhost:9443/convert"]}, "leads back"),
        ({"upstream": ["a.io/K=https://b.a.svc.cluster.local/"], "service": "a/b"}, "leads back"),
    ],
)
def test_wrong_flags(vendor, flags, words):
    with pytest.raises(UsageError, match=words) as raised:
        flags_of(vendor.ca_file, **{"upstream_ca_file": ["CA"]} | flags)
    assert "secret@" not in str(raised.value)
