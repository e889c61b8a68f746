import pytest

from convsvc import Converter, Version, removed, unwrap
from convsvc.errors import DefinitionError
from convsvc.plugins.discovery import bundled_folder
from convsvc.testing import assert_converts, assert_laws, load_converter

CONVERTER = Converter(
    "example.com/Widget",
    Version("v1"),
    Version("v2", unwrap("spec.tls"), removed("spec.old", keep=False)),
    accept=["unproven"],
)
OLD = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, spec: {tls: [x, z], old: 1}}"
NEW = "{apiVersion: example.com/v2, kind: Widget, metadata: {name: a}, spec: {tls: x}}"


def test_a_conversion_is_compared_without_its_stash(tmp_path):
    (tmp_path / "old.yaml").write_text(OLD)
    assert_converts(CONVERTER, tmp_path / "old.yaml", NEW)
    with pytest.raises(AssertionError, match=r"-  tls: z\n\+  tls: x"):
        assert_converts(CONVERTER, OLD, NEW.replace("tls: x", "tls: z"))


def test_a_file_name_as_text_is_not_mistaken_for_an_object():
    with pytest.raises(TypeError, match="a file's Path"):
        assert_converts(CONVERTER, "old.yaml", NEW)


def test_the_laws_fail_with_the_report():
    assert_laws(CONVERTER, OLD)
    with pytest.raises(AssertionError, match=r"failure \[unproven\]"):
        assert_laws(CONVERTER)


def test_one_converter_is_loaded():
    assert load_converter(bundled_folder() / "cronjob").kind == "CronJob"
    with pytest.raises(DefinitionError, match="several converters"):
        load_converter(bundled_folder())
