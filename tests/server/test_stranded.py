"""A converter changes under an object's stash: what the service reports, and the runbook's fix."""

import signal

from convsvc import Converter, Version, added, removed
from convsvc.sandbox.service import LocalService
from tests.support.calls import converted, reviewed
from tests.support.chart import example
from tests.support.polling import eventually

V1, V2 = "example.com/v1", "example.com/v2"
BEFORE = Converter(
    "example.com/Kiln",
    Version("v1"),
    Version("v2", removed("spec.heat"), added("spec.temperature")),
)
RECOVERING = "from convsvc import Converter, Version, move\n" + example(
    "python", "recover=", "docs/runbook.md"
)
CHANGED = RECOVERING.replace(', recover=["spec.heat"]', "")


def stored(name):
    """A Kiln that was written as v1, and that the earlier converter stored as v2."""
    metadata = {"name": name, "namespace": "prod"}
    kiln = {"apiVersion": V1, "kind": "Kiln", "metadata": metadata, "spec": {"heat": "secret"}}
    return BEFORE.convert(kiln, "v2")


def test_a_stranded_value_is_counted_and_logged_until_it_is_recovered(tmp_path):
    (tmp_path / "kiln.py").write_text(CHANGED)
    with LocalService("--converters", tmp_path) as service:

        def stranded():
            return service.metric("stash_entries_total", kind="Kiln", action="stranded")

        assert stranded() == 0
        assert converted(service, stored("a"), V1)["spec"] == {}
        assert stranded() == 1
        (event,) = eventually(lambda: service.events("stashed values stranded"))
        assert (event["object"], event["paths"]) == ("prod/a", ["v1 spec.heat"])
        assert "`recover`" in event["cause"]
        assert "secret" not in str(event)

        (tmp_path / "kiln.py").write_text(RECOVERING)
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.metric("reloads_total", result="success"))
        recovered = converted(service, stored("a"), V1)
        assert recovered["spec"] == {"heat": "secret"}
        healed = converted(service, recovered, V2)
        assert healed["spec"] == {"temperature": "secret"}
        assert "annotations" not in healed["metadata"]
        assert stranded() == 1


def test_a_list_of_stranded_objects_does_not_crowd_a_failure_out_of_the_log(tmp_path):
    (tmp_path / "kiln.py").write_text(CHANGED)
    with LocalService("--converters", tmp_path) as service:
        for n in range(700):
            converted(service, stored(f"k{n}"), V1)
        reviewed(service, [stored("a")], "example.com/v3")
        (failure,) = eventually(lambda: service.events("conversion failed"))
        assert "dropped" not in failure
        assert 100 <= len(service.events("stashed values stranded")) < 500
        assert service.metric("stash_entries_total", action="stranded") == 700
