"""Running `check` in the test's own process, on small converters."""

from convsvc import Converter, Version
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.findings import CheckOptions
from convsvc.kube.crd import Crd
from tests.support.schemas import crd_of


def checker_for(converter, examples=12, **options):
    options = CheckOptions(examples=examples, **options)
    return Checker(converter, "test", options, lambda message: None)


def check(converter, *samples, **options):
    checker = checker_for(converter, **options)
    checker.run([("sample.yaml", sample) for sample in samples])
    checker.finish()
    return checker.outcome


def widget(older, newer, *steps, form=Converter, accept=()):
    crd = Crd.parse(crd_of(older, newer))
    return form("example.com/Widget", Version("v1"), Version("v2", *steps), crd=crd, accept=accept)


def sample(version="v1", **spec):
    return {"apiVersion": f"example.com/{version}", "kind": "Widget", "metadata": {}, "spec": spec}


def summary(outcome):
    return sorted({(one.severity, str(one.rule), one.path) for one in outcome.findings})
