"""The preflight's verdict on each state of a CRD, with real converters and a real API server."""

import pytest

from convsvc.cluster.annotations import UNWIRED
from convsvc.kube.crd import CRD_HEADER, INJECT_FROM, Crd, ServiceRef, webhook_conversion
from convsvc.server.preflight.certificate import judge_certificate
from convsvc.server.preflight.crds import Release
from convsvc.server.preflight.run import preflight
from convsvc.server.settings import Settings
from convsvc.tls.issue import new_ca, new_leaf

SERVICE = ServiceRef("preflight", "convsvc")
OTHER = ServiceRef("preflight", "vendor")
CONVERTER = """
from convsvc import Converter, Version, move

for name in {}:
    steps = Version("v1"), Version("v2", move("spec.heat", to="spec.celsius"))
    globals()[name] = Converter(f"{{name}}.preflight.example.com/Kiln", *steps)
"""


def crd(to=None, annotations=None, *, v1="heat", more=None, v2_served=True):
    def version(name, field, served=True):
        spec = {"type": "object", "properties": {field: {"type": "integer"}}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        return {"name": name, "served": served, "storage": name == "v1", "schema": schema}

    versions = [version("v1", v1), version("v2", "celsius", v2_served)]
    versions += [version(name, "celsius", served) for name, served in (more or {}).items()]
    conversion = webhook_conversion(to, b"") if to else {"strategy": "None"}
    return annotations or {}, {"versions": versions, "conversion": conversion}


# By the first label of its group: the CRD, the flags that name it, and its line of the report.
CASES = {
    "new": (crd(), ["wire"], "ok", "fits its converter"),
    "wired": (crd(SERVICE), ["wire"], "ok", "fits its converter"),
    "byhand": (crd(SERVICE), [], "warning", "would not renew its caBundle"),
    "grown": (crd(SERVICE, more={"v3": True}), [], "FAILED", "has no version v3"),
    "unserved": (crd(SERVICE, more={"v3": False}), ["wire"], "FAILED", "has no version v3"),
    "renamed": (crd(SERVICE, v1="warmth"), ["wire"], "FAILED", "v1 has no spec.heat"),
    "bare": (crd(), ["wire"], "FAILED", "it has no converter"),
    "injected": (crd(None, {INJECT_FROM: "a/b"}), ["wire"], "FAILED", f"remove {INJECT_FROM}"),
    "retired": (crd(None, {UNWIRED: "{}"}, v2_served=False), ["wire"], "warning", "was unwired"),
    "reapplied": (crd(None, {UNWIRED: "{}"}), ["wire", "pending"], "FAILED", f"{UNWIRED}-`"),
    "foreign": (crd(OTHER), ["wire"], "FAILED", "pendingCrds"),
    "takeover": (crd(OTHER), ["wire", "pending"], "warning", "--take-over"),
    "forgotten": (None, ["wire"], "FAILED", "install it first"),
    "later": (None, ["wire", "pending"], "warning", "not installed yet"),
    "wirde": (None, ["wire", "pending"], "FAILED", "no converter awaits it"),
}


def name_of(label):
    return f"kilns.{label}.preflight.example.com"


@pytest.fixture(scope="module")
def report(sandbox, tmp_path_factory):
    file = tmp_path_factory.mktemp("preflight") / "kilns.py"
    file.write_text(CONVERTER.format(sorted(CASES.keys() - {"bare", "wirde"})))
    flags = {"wire": [], "pending": []}
    documents = []
    for label, (found, named_by, *_) in CASES.items():
        name = name_of(label)
        for flag in named_by:
            flags[flag].append(name)
        if found:
            names = {"kind": "Kiln", "plural": "kilns"}
            spec = {"group": name.partition(".")[2], "scope": "Cluster", "names": names, **found[1]}
            metadata = {"name": name, "annotations": found[0]}
            documents.append({**CRD_HEADER, "metadata": metadata, "spec": spec})
    sandbox.apply(*documents)
    flags |= {"preflight": True, "converters": [file], "load_timeout": 60}
    flags |= {"service": str(SERVICE), "cert_secret": "certs", "kubeconfig": sandbox.kubeconfig}
    lines, passed = preflight(Settings.read(flags, {}))
    sandbox.kubectl("delete", "crd", *(each["metadata"]["name"] for each in documents))
    assert not passed
    return lines


@pytest.mark.parametrize("label", CASES)
def test_each_crd_gets_one_verdict(report, label):
    *_, result, words = CASES[label]
    (line,) = (line for line in report if line[8:].startswith(name_of(label)))
    assert line.split()[0] == result
    assert words in line


@pytest.mark.parametrize(
    ("host", "issuer", "ca_file", "listed", "refusal"),
    [
        (SERVICE.host, "old", None, False, None),
        ("*.preflight.svc", "new", "new", True, None),
        (None, "old", "old", True, "no certificate"),
        (OTHER.host, "old", "old", True, f"issue it for {SERVICE.host}"),
        (SERVICE.host, "new", None, True, "put that CA in ca.crt."),
        (SERVICE.host, "new", "old", True, "put that CA in ca.crt."),
        (SERVICE.host, "new", "new", False, "and the CRD in crds"),
    ],
)
def test_a_certificate_that_calls_would_fail_on(tmp_path, host, issuer, ca_file, listed, refusal):
    cas = {name: new_ca(name, 3600) for name in ("old", "new")}
    if host:
        new_leaf(cas[issuer], [host], 3600).write(tmp_path)
    if ca_file:
        (tmp_path / "ca.crt").write_bytes(cas[ca_file].cert_pem)
    name, conversion = name_of("wired"), webhook_conversion(SERVICE, cas["old"].cert_pem)
    spec = {"group": name.partition(".")[2], "names": {"kind": "Kiln", "plural": "kilns"}}
    spec |= crd()[1] | {"scope": "Cluster", "conversion": conversion}
    wired = Crd({**CRD_HEADER, "metadata": {"name": name}, "spec": spec})
    release = Release(SERVICE, [name] if listed else [], [], False, {name: wired})
    refusals = [v.text for v in judge_certificate(tmp_path, release) if v.result == "FAILED"]
    assert [refusal in text for text in refusals] == ([True] if refusal else [])


def test_a_first_install_may_bring_its_own_certificate(tmp_path):
    (verdict,) = judge_certificate(tmp_path, Release(SERVICE, [name_of("new")], [], False, {}))
    assert verdict.result == "warning"
