"""The steps and the open questions of each version of a new converter."""

import re
from itertools import pairwise
from typing import NamedTuple

from convsvc.authoring.suggest.differences import Difference, SchemaComparison, StepSpec
from convsvc.authoring.suggest.renames import renamed_values, with_renames
from convsvc.kube.crd import Crd

_VERSION = re.compile(r"v(\d+)(?:(alpha|beta)(\d+))?")
_STAGES = ("alpha", "beta", None)


class VersionPlan(NamedTuple):
    version: str
    calls: list[StepSpec]
    questions: list[Difference]
    # `removed` steps that must come last, after the questions' moves took fields out of them.
    last: list[StepSpec]


def plan(crd: Crd) -> list[VersionPlan]:
    versions = _oldest_first(list(crd.schemas))
    plans = [VersionPlan(versions[0], [], [], [])]
    for older, newer in pairwise(versions):
        comparison = SchemaComparison(crd.schemas[older], crd.schemas[newer], (older, newer))
        found = [*with_renames(comparison), *renamed_values(comparison)]
        calls = [step for one in found if not one.question for step in one.choices[0]]
        questions = [one for one in found if one.question]
        parents = {one.path[:end] for one in questions for end in range(len(one.path))}
        last = [step for step in calls if step.name == "removed" and step.path in parents]
        calls = [step for step in calls if step not in last]
        plans.append(VersionPlan(newer, calls, questions, last))
    return plans


def _oldest_first(versions: list[str]) -> list[str]:
    # Sort by age. Kubernetes' own order, by preference, would put v2alpha1 before v1.
    matches = filter(None, map(_VERSION.fullmatch, versions))
    ages = {m[0]: (int(m[1]), _STAGES.index(m[2]), int(m[3] or 0)) for m in matches}
    return sorted(versions, key=ages.__getitem__) if len(ages) == len(versions) else versions
