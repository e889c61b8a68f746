import ssl
import tempfile
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives import serialization

from convsvc.tls.files import NAMES, CertificateFiles
from convsvc.tls.issue import CertificateError, Pair, new_ca, new_leaf
from convsvc.tls.serving import ServingCertificate, load_pair

DAY = 86400
CA = new_ca("test", DAY)


def leaf(days_ago=0):
    return new_leaf(CA, ["localhost"], DAY, datetime.now(UTC) - timedelta(days=days_ago))


def encrypted(pair):
    key = serialization.load_pem_private_key(pair.key_pem, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )
    return Pair(pair.cert_pem, key)


def handshake(serving, client_pair=None):
    """Return the certificate that a client gets; raise if the server refuses the client."""
    context = ssl.create_default_context(cadata=CA.cert_pem.decode())
    if client_pair:
        load_pair(context, client_pair)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname="localhost")
    server = serving.context.wrap_bio(up, down, server_side=True)
    for end in (client, server) * 3:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return int(client.getpeercert()["serialNumber"], 16)


@pytest.mark.parametrize(("certificate", "key"), NAMES)
def test_each_name_is_found_in_any_folder(tmp_path, certificate, key):
    pair, serving = leaf(), ServingCertificate()
    (tmp_path / certificate).write_bytes(pair.cert_pem.replace(b"\n", b"\r\n"))
    (tmp_path / key).write_bytes(pair.key_pem)
    CertificateFiles(serving, [tmp_path / "none", tmp_path]).load()
    assert handshake(serving) == pair.certificate.serial_number
    assert serving.source == str(tmp_path / certificate)


def test_it_is_unready_and_names_the_places_until_files_come(tmp_path):
    serving = ServingCertificate()
    files = CertificateFiles(serving, [tmp_path / "first", tmp_path])
    files.reload()
    assert f"{tmp_path / 'first'} or {tmp_path}" in serving.unready()
    leaf().write(tmp_path)
    files.reload()
    assert serving.unready() is None


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        pytest.param(lambda p: Pair(p.cert_pem[:200], p.key_pem), "cut short", id="half a leaf"),
        pytest.param(
            lambda p: Pair(p.cert_pem + CA.cert_pem[:99], p.key_pem), "cut short", id="half a chain"
        ),
        pytest.param(lambda p: Pair(p.cert_pem, b""), "key is not PEM", id="empty key"),
        pytest.param(lambda p: Pair(p.cert_pem, leaf().key_pem), "does not belong", id="mismatch"),
        pytest.param(lambda _: leaf(days_ago=2), "expired at", id="expired"),
        pytest.param(lambda _: leaf(days_ago=-0.5), "not valid before", id="from the future"),
        pytest.param(encrypted, "encrypted", id="encrypted key"),
        pytest.param(lambda _: new_leaf(CA, ["a.b"], DAY), "another name", id="another name"),
    ],
)
def test_a_bad_pair_keeps_the_last_good_one_and_is_counted_once(tmp_path, spoil, words):
    good, serving = leaf(), ServingCertificate()
    files = CertificateFiles(serving, [tmp_path], host="localhost")
    good.write(tmp_path)
    files.load()
    spoil(leaf()).write(tmp_path)
    files.reload()
    files.reload()
    assert words in serving.problem
    assert serving.reloads == {"success": 1, "failure": 1}
    assert serving.unready() is None
    assert handshake(serving) == good.certificate.serial_number


def test_a_pair_that_no_temporary_file_can_hold_is_tried_again(tmp_path, monkeypatch):
    pair, serving = leaf(), ServingCertificate()
    files = CertificateFiles(serving, [tmp_path])
    pair.write(tmp_path)
    monkeypatch.delattr("os.memfd_create", raising=False)  # As on macOS.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "later"))
    files.reload()
    assert "temporary file" in serving.unready()
    (tmp_path / "later").mkdir()
    files.reload()
    assert handshake(serving) == pair.certificate.serial_number


def test_a_client_ca_admits_only_its_own_and_is_reloaded(tmp_path):
    first, second = new_ca("first", DAY), new_ca("second", DAY)
    serving, client_ca = ServingCertificate(), tmp_path / "clients.crt"
    files = CertificateFiles(serving, [tmp_path], client_ca)
    leaf().write(tmp_path)
    for admitted, other in ((first, second), (second, first)):
        client_ca.write_bytes(admitted.cert_pem)
        files.load()
        assert handshake(serving, new_leaf(admitted, ["client"], DAY))
        for refused in (None, new_leaf(other, ["client"], DAY)):
            with pytest.raises(ssl.SSLError):
                handshake(serving, refused)

    client_ca.write_text("")
    with pytest.raises(CertificateError, match="holds no PEM certificate"):
        files.load()
    with pytest.raises(ssl.SSLError):
        handshake(serving)


@pytest.mark.parametrize("content", [b"", b"not PEM"])
def test_unusable_files_hide_no_pair_in_a_later_folder(tmp_path, content):
    good, serving, first = leaf(), ServingCertificate(), tmp_path / "first"
    first.mkdir()
    Pair(content, content).write(first)
    good.write(tmp_path)
    files = CertificateFiles(serving, [first, tmp_path])
    files.load()
    assert handshake(serving) == good.certificate.serial_number

    (newer := leaf()).write(first)
    files.load()
    Pair(content, content).write(first)
    files.reload()
    assert handshake(serving) == newer.certificate.serial_number


@pytest.mark.parametrize("ca", [CA, new_ca("third", DAY)], ids=["left", "replaced by a third"])
def test_a_pair_that_ca_crt_did_not_sign_waits_for_its_ca(tmp_path, ca):
    good, serving, other = leaf(), ServingCertificate(), new_ca("other", DAY)
    files = CertificateFiles(serving, [tmp_path])
    good.write(tmp_path)
    (tmp_path / "ca.crt").write_bytes(CA.cert_pem)
    files.load()
    (foreign := new_leaf(other, ["localhost"], DAY)).write(tmp_path)
    (tmp_path / "ca.crt").write_bytes(ca.cert_pem)
    files.reload()
    assert f"no CA in {tmp_path / 'ca.crt'} signed it" in serving.problem
    assert handshake(serving) == good.certificate.serial_number

    (tmp_path / "ca.crt").write_bytes(other.cert_pem)
    files.reload()
    assert (serving.problem, serving.leaf) == (None, foreign.certificate)


def test_a_ca_crt_that_is_there_for_something_else_stops_no_renewal(tmp_path, caplog):
    serving = ServingCertificate()
    files = CertificateFiles(serving, [tmp_path])
    (tmp_path / "ca.crt").write_bytes(new_ca("clients", DAY).cert_pem)
    for pair in (leaf(), leaf()):
        pair.write(tmp_path)
        files.load()
        files.load()
        assert handshake(serving) == pair.certificate.serial_number
    assert caplog.messages.count("ca.crt did not sign the certificate") == 2
