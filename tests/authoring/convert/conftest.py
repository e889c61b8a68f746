import sys

import pytest

from convsvc.cli import app


@pytest.fixture
def convert(tmp_path, monkeypatch, capfdbinary):
    """Runs the command in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*args, to="v2", converters="converter.yaml"):
        line = ["convsvc", "convert", *args, "--to", to, "--converters", converters]
        monkeypatch.setattr(sys, "argv", line)
        with pytest.raises(SystemExit) as stop:
            app.main()
        out, err = capfdbinary.readouterr()
        return stop.value.code, out.decode(), err.decode()

    return run
