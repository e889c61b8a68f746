"""Whether the new pods would find each upstream, reach it and trust it."""

import difflib
from collections.abc import Sequence

from convsvc.errors import render
from convsvc.kube.crd import Crd
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed, warning
from convsvc.server.upstream.upstreams import Upstreams


async def judge_upstreams(upstreams: Upstreams, crds: Sequence[Crd]) -> list[PreflightVerdict]:
    """`crds` are those in `--wire` that the cluster has."""
    for crd in crds:
        upstreams.take_crd(crd.name, crd)
    await upstreams.check()
    problems, verdicts = {problem.subject: problem for problem in upstreams.problems()}, []
    for name, kind in upstreams.kinds.items():
        info = kind.info
        others = {
            c.kind
            for c in crds
            if c.group == info.group and f"{c.group}/{c.kind}" not in upstreams.kinds
        }
        if problem := problems.get(info.crd or name):
            verdicts.append(failed(str(problem)))
        elif not info.crd and (close := difflib.get_close_matches(info.kind, others, 1, 0.7)):
            fix = f"correct the kind, perhaps to {close[0]}"
            verdicts.append(failed(render("no CRD has this kind", fix, f"--upstream {name}")))
        elif kind.client and (error := await upstreams.try_path(kind)):
            said = f"the upstream {info.source} {error.problem}"
            verdicts.append(failed(render(said, "correct the path of its URL", name)))
        elif kind.client:
            verdicts.append(passed(f"{name}: the upstream {info.source} is reached and trusted"))
        else:
            verdicts.append(warning(f"{name}: its upstream is unknown until its CRD is installed"))
    return verdicts
