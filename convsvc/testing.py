"""Testing a converter with pytest.

For the `wired_cluster` fixture, put `pytest_plugins = ["convsvc.testing"]` in the test file or in
the top conftest.py. PYTEST_DONT_REWRITE
"""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from convsvc import yaml
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.faults import unified_diff
from convsvc.authoring.check.findings import CheckOptions, Rule
from convsvc.authoring.check.report import as_text
from convsvc.authoring.check.simulator import FakeApiServer, bare
from convsvc.authoring.check.supervisor import check_paths
from convsvc.engine.stash.sent import stash_of
from convsvc.errors import DefinitionError
from convsvc.kube.crd import version_of
from convsvc.kube.values import JsonObject, same
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import discover_files
from convsvc.plugins.files import read_documents
from convsvc.plugins.loading import load_source

if TYPE_CHECKING:
    from convsvc.sandbox.cluster import Sandbox

__all__ = [
    "assert_converts",
    "assert_laws",
    "converter_path",
    "load_converter",
    "wired_cluster",
    "with_guard",
]
_Object = Mapping[str, Any] | Path | str


def load_converter(path: Path | str) -> Converter:
    """Return the one converter in a file or folder, in Python or in YAML."""
    converters = _load(path)
    if len(converters) > 1:
        problem = f"it holds several converters ({', '.join(one.name for one in converters)})"
        raise DefinitionError(problem, fix="name one's file", file=str(path))
    return converters[0]


def assert_converts(converter: Converter | Path | str, given: _Object, expected: _Object) -> None:
    """Assert that `given` converts to `expected`, its stash aside, and comes back whole.

    Each object is a dict, YAML text or a file's Path. `expected` names the version to convert to.
    """
    __tracebackhide__ = True
    if not isinstance(converter, Converter):
        converter = load_converter(converter)
    original, wanted = _object(given), _object(expected)
    server = FakeApiServer(converter, CheckOptions.timeout, lambda message: None)
    result = converter.convert(original, version_of(wanted))
    _assert_same({"expected": bare(wanted), "converted": bare(result)})
    if not server.convert(original, version_of(wanted)).discarded:
        back = converter.convert(server.pruned(result), version_of(original))
        if stash_of(original):  # A write may renew an old stash or heal the object: compare reads.
            original, back = bare(result), bare(converter.convert(back, version_of(wanted)))
        original, back = server.stored(original), server.stored(back)
        _assert_same({"given": original, "after the round trip": back})


def assert_laws(
    converter: Converter | Path | str,
    *samples: _Object,
    examples: int = CheckOptions.examples,
    seed: int = CheckOptions.seed,
    strict: bool = False,
) -> None:
    """Assert what `convsvc check` does, for a Converter or for each one in a file or folder.

    `samples` are for a Converter; those in a file or folder have theirs beside them, with their
    pairs. With `strict`, warnings fail too.
    """
    __tracebackhide__ = True
    options = CheckOptions(examples=examples, seed=seed)
    if isinstance(converter, Converter):
        source = converter.origin[0] if converter.origin else "the test"
        checker = Checker(converter, source, options, lambda message: None)
        checker.run([(f"sample {n}", _object(one)) for n, one in enumerate(samples, 1)])
        checker.finish()
        outcomes = [checker.outcome]
    elif samples:
        raise TypeError("samples go with a Converter: pass load_converter(path), not the path")
    else:
        outcomes = list(check_paths([converter], options))
    if failed := [as_text(one, strict=strict) for one in outcomes if not one.passes(strict=strict)]:
        raise AssertionError("\n\n".join(failed))
    for finding in (finding for outcome in outcomes for finding in outcome.findings):
        if finding.rule is Rule.SAMPLE:  # Warn, or the author would believe that the sample ran.
            warnings.warn(finding.problem, stacklevel=2)


@pytest.fixture(scope="module")
def converter_path(request: pytest.FixtureRequest) -> Path:
    """Return the converters that `wired_cluster` serves: the test's folder, unless overridden."""
    return request.path.parent


@pytest.fixture(scope="module")
def with_guard() -> bool:
    """Tell whether `wired_cluster` has the guard, as an installation does. Override it if not."""
    return True


@pytest.fixture(scope="module")
def wired_cluster(converter_path: Path, with_guard: bool) -> Iterator["Sandbox"]:
    """Yield a real API server, whose CRDs `convsvc serve` converts with your converters."""
    from convsvc.sandbox.cluster import Sandbox, with_webhook
    from convsvc.sandbox.service import LocalService

    crds = []
    for converter in _load(converter_path):
        if converter.crd is None:
            problem = f"{converter.name} has no CRD to install"
            raise DefinitionError(problem, fix='give it crd="crd.yaml"', file=str(converter_path))
        crds.append(converter.crd.document)
    with LocalService("--converters", str(converter_path)) as service, Sandbox() as box:
        box.apply(*(with_webhook(crd, service.url, service.ca_pem) for crd in crds))
        if with_guard:
            box.guard(crds, service.url, service.ca_pem)
        yield box


def _load(path: Path | str) -> list[Converter]:
    found = [one.converter for source in discover_files([path]) for one in load_source(source)]
    if not found:
        raise DefinitionError("it holds no converter", file=str(path))
    return found


def _object(given: _Object) -> JsonObject:
    if isinstance(given, Mapping):
        return dict(given)
    match read_documents(given) if isinstance(given, Path) else yaml.load_all(given):
        case [{"apiVersion": str()} as obj]:
            return dict(obj)
    raise TypeError("expected one object with an apiVersion: a dict, YAML text, or a file's Path")


def _assert_same(sides: dict[str, JsonObject]) -> None:
    __tracebackhide__ = True
    if not same(*sides.values()):
        raise AssertionError(f"the objects differ:\n{unified_diff(sides)}")
