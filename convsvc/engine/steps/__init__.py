"""The steps. Each function here is the one definition of a step, in Python and in YAML."""

from collections.abc import Callable

from convsvc.engine.steps import (
    each,
    empty,
    fields,
    lists,
    move,
    patterns,
    scalars,
    text,
    transform,
    undecided,
    units,
)
from convsvc.engine.steps.base import Step as Step

STEPS: dict[str, Callable[..., Step]] = {
    "move": move.move,
    "added": fields.added,
    "removed": fields.removed,
    "unwrap": lists.unwrap,
    "wrap": lists.wrap,
    "omit_empty": empty.omit_empty,
    "remap": scalars.remap,
    "retype": scalars.retype,
    "duration": units.duration,
    "scale": units.scale,
    "quantity": units.quantity,
    "explode": text.explode,
    "implode": text.implode,
    "split": patterns.split,
    "join": patterns.join,
    "to_map": lists.to_map,
    "to_list": lists.to_list,
    "parse": text.parse,
    "embed": text.embed,
    "each": each.each,
    "transform": transform.transform,
    "undecided": undecided.undecided,
}
