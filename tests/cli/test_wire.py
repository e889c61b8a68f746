import pytest

from convsvc.cli.wire import command
from convsvc.errors import UsageError


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({}, "give one of"),
        ({"service": "a/b", "url": "https://localhost"}, "give one of"),
        ({"service": "b"}, "NS/NAME"),
        ({"url": "http://localhost"}, "--url is https"),
        ({"url": "https://localhost:port"}, "--url is https"),
        ({"url": "https://localhost/convert?a"}, "--url is https"),
        ({"service": "a/b"}, "holds no PEM certificate"),
    ],
)
def test_wrong_usage(tmp_path, flags, words):
    (tmp_path / "ca.crt").write_text("Cg==")
    with pytest.raises(UsageError, match=words):
        command("widgets", ca_file=tmp_path / "ca.crt", kubeconfig=tmp_path / "none", **flags)
