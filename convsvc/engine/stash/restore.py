"""Choosing which stashed parts (see parts.py) to put back, after a client may have made edits.

A part holds, and is put back, if converting forward again still gives what the client sent. All
parts are tried together first. If that trial fails, converting the result back shows where it went
wrong, so even thousands of edits take only a few trials.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from convsvc.engine.hints import NO_HINTS, Hints
from convsvc.engine.stash.diff import diff, pair_items
from convsvc.engine.stash.parts import Part, PartFinder, with_parts
from convsvc.errors import ConversionError
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.pruning import with_defaults
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, differing_paths, is_identical, same, value_at

# Each trial converts the whole object, so this bound keeps the time in proportion to its size.
_MOST_TRIALS = 64


@dataclass
class View:
    """Converts a candidate, which is the object with some parts put back, to the version sent."""

    # Converts a candidate, and also returns the steps that failed on it.
    forward: Callable[[Json], tuple[Json, Sequence[Hashable]]]
    # Converts the other way, with no stash.
    backward: Callable[[Json], Json]
    schema: Schema
    sent: Json
    hints: Hints = field(default_factory=Hints)
    # The steps that may touch a path of a candidate.
    steps_at: Callable[[FieldPath], frozenset[Hashable]] = lambda path: frozenset()
    # An empty object counts as no object.
    ignores_empty: bool = False

    def agrees(self, shown: Json, sent: Json, baseline: Json, schema: Schema, hints: Hints) -> bool:
        """Tell whether each field of `shown` is as sent, or as with no part back (`baseline`)."""
        if shown is baseline or is_identical(shown, sent):
            return True
        if type(shown) is dict and sent is ABSENT and (self.ignores_empty or hints.vacated):
            sent = {}
        if type(shown) is type(sent) is dict:
            fallback = baseline if type(baseline) is dict else {} if baseline is ABSENT else sent
            for key in {**shown, **sent}:
                ours, theirs = shown.get(key, ABSENT), sent.get(key, ABSENT)
                if ours is not theirs:
                    below = schema.field(key) or UNKNOWN, hints.child(key)
                    if not self.agrees(ours, theirs, fallback.get(key, ABSENT), *below):
                        return False
            return True
        if type(shown) is type(sent) is list and baseline is ABSENT:
            baseline = [ABSENT] * len(shown)
            sent = (sent + baseline)[: len(shown)]
        all_lists = type(shown) is type(sent) is type(baseline) is list
        if all_lists and len(sent) != len(shown) == len(baseline):
            # The client's list has items that no conversion gives, so compare the others.
            pairs = {at: at for at in range(len(sent))} | pair_items(sent, baseline, schema, hints)
            sent = [sent[pairs[at]] if at in pairs else item for at, item in enumerate(baseline)]
        if type(shown) is type(sent) is list and len(shown) == len(sent):
            others = baseline if type(baseline) is list and len(baseline) == len(sent) else sent
            for parts in zip(shown, sent, others, strict=True):
                if not self.agrees(*parts, schema.items, hints.child(EACH)):
                    return others is not baseline and same(shown, baseline)
            return True
        if same(shown, sent) or same(shown, baseline):
            return True
        if hints.vacated and shown is ABSENT and baseline == {}:
            return True
        if schema is not UNKNOWN:
            return shown in (None, ABSENT) and sent in (None, ABSENT) and not schema.nullable
        # Without a schema, the API server may have pruned any null, also one that a text holds.
        if hints.text and type(shown) is type(sent) is str:
            with contextlib.suppress(ConversionError):
                return same(*(_without_nulls(hints.text.read(text)) for text in (shown, sent)))
        return shown in (None, ABSENT) and (sent in (None, ABSENT) or baseline in (None, ABSENT))


class Restorer:
    """Puts parts into `plain`, which is what the reverse conversion gave, as far as they hold."""

    def __init__(self, plain: Json, view: View, accepted: Sequence[Part] = ()) -> None:
        self._plain, self._view, self._steps_at = plain, view, view.steps_at
        # Steps that are known to fail on the values of some parts.
        self.may_fail: frozenset[Hashable] = frozenset()
        self._trials = _MOST_TRIALS
        # Parts that were given up when the trials ran out.
        self.untried: list[Part] = []
        self.accept(accepted)
        self._start = self.result

    def accept(self, parts: Sequence[Part]) -> None:
        """Make `parts` the accepted ones, without a trial."""
        self.accepted = list(parts)
        # `plain` with the accepted parts; and that object converted forward, once a trial passes.
        self.result = with_parts(self._plain, parts)
        self.shown: Json = ABSENT

    def restore(self, parts: list[Part]) -> list[Part]:
        """Accept the parts that hold, and return the others."""
        texts = [p for p in parts if p.edited and p.hints.text]
        if not texts:
            return self._settle(parts)
        if self._try(parts) is None:
            return []
        # Kept text holds comments that the edit did not touch, so the edit is written into it.
        before = self._view.backward(self._view.forward(with_parts(self._plain, parts))[0])
        for part in texts:
            _merge_text(part, value_at(before, part.path), self._view.schema is UNKNOWN)
        rejected = self._settle(parts)
        retried = [part for part in texts if part in rejected and _rewrite_text(part)]
        return [part for part in rejected if part not in retried] + self._settle(retried)

    @cached_property
    def _sent(self) -> Json:
        return with_defaults(self._view.sent, self._view.schema)

    @cached_property
    def _unrestored(self) -> tuple[Json, Sequence[Hashable]]:
        """The object converted forward before any trial. It may lack fields that were sent."""
        return self._view.forward(self._start)

    @cached_property
    def _baseline(self) -> Json:
        return with_defaults(self._unrestored[0], self._view.schema)

    @cached_property
    def _echoes(self) -> tuple[Json, Json]:
        return self._view.backward(self._sent), self._view.backward(self._baseline)

    def _settle(self, group: list[Part]) -> list[Part]:
        """Accept as much of a group as holds, and return the rest."""
        if group and self._trials <= 0:
            self.untried += [part for part in group if not part.edited]
            return group
        if not group or (clusters := self._try(group)) is None:
            return []
        blamed = {part for cluster in clusters for part in cluster}
        if len(group) == 1 or (len(blamed) == len(group) == len(clusters)):
            return group
        if 0 < len(blamed) < len(group):
            first, second = [p for p in group if p not in blamed], [p for p in group if p in blamed]
        else:
            first, second = self._halves(group, by_name=len(clusters) > 1)
        rejected = self._settle(first)
        # A rejected part may yet hold in combination with a part of the second half.
        if len(rejected) < len(first):
            return self._settle(rejected + second)
        return rejected + self._settle(second)

    def _try(self, group: list[Part]) -> list[list[Part]] | None:
        """Accept a group of parts if it gives what was sent. Else list suspects by difference."""
        self._trials -= 1
        parts = self.accepted + group
        candidate, view = with_parts(self._plain, parts), self._view
        plain_shown, failed = view.forward(candidate)
        failed = [step for step in failed if step not in self.may_fail]
        if failed and len(failed) > len(self._unrestored[1]):
            return []
        if is_identical(plain_shown, view.sent):  # The usual case: nothing has been edited.
            self.accepted, self.result, self.shown = parts, candidate, view.sent
            return None
        shown = with_defaults(plain_shown, view.schema)
        exact = view.agrees(shown, self._sent, self._sent, view.schema, NO_HINTS)
        if not (exact or view.agrees(shown, self._sent, self._baseline, view.schema, view.hints)):
            return self._suspects(group, view.backward(shown))
        # A part that overwrites an edit must match what was sent, not a default or the baseline.
        edited = [part for part in group if part.edited or _only_empties(part, view.sent)]
        if edited and not (exact and shown is plain_shown and self._sent is view.sent):
            echo, sent = view.backward(plain_shown), view.backward(view.sent)
            hiding = [p for p in edited if not same(value_at(echo, p.path), value_at(sent, p.path))]
            if hiding:
                return [[part] for part in hiding]
        self.accepted, self.result, self.shown = parts, candidate, plain_shown
        return None

    def _suspects(self, group: list[Part], echo: Json) -> list[list[Part]]:
        """Return the parts nearest to each place at which a trial came back changed."""
        below: dict[FieldPath, list[Part]] = defaultdict(list)
        for part in group:
            for length in range(len(part.path) + 1):
                below[part.path[:length]].append(part)
        plain, baseline = self._echoes
        clusters: dict[tuple[FieldPath, frozenset[Hashable]], list[Part]] = {}
        for place in differing_paths(echo, plain):
            if same(value_at(echo, place), value_at(baseline, place)):
                continue
            steps = self._steps_at(place)
            for length in reversed(range(len(place) + 1)):
                parent = place[:length]
                if (parent, steps) not in clusters:
                    near = [p for p in below.get(parent, ()) if self._steps_at(p.path) >= steps]
                    clusters[parent, steps] = [p for p in near if p.path == parent] or near
                if clusters[parent, steps]:
                    break
        return list({tuple(cluster): cluster for cluster in clusters.values() if cluster}.values())

    def _halves(self, group: list[Part], by_name: bool) -> tuple[list[Part], list[Part]]:
        """Halve a group, trying to keep together the parts that depend on each other."""
        for label in self._labels(group, by_name):
            labels = list(dict.fromkeys(map(label, group)))
            if len(labels) > 1:
                first = set(labels[: len(labels) // 2])
                break
        return [p for p in group if label(p) in first], [p for p in group if label(p) not in first]

    def _labels(self, group: list[Part], by_name: bool) -> Iterator[Callable[[Part], Hashable]]:
        group.sort(key=lambda part: part.edited)
        yield lambda part: part.edited
        yield lambda part: self._steps_at(part.path)
        if by_name:  # The same thing is wrong in many items.
            yield lambda part: part.path[-1:]
        for depth in range(1, max(len(part.path) for part in group) + 1):
            yield lambda part: part.path[:depth]  # noqa: B023
        yield id


def _only_empties(part: Part, sent: Json) -> bool:
    """Tell whether a part only swaps `{}` and absence, at a parent that a move makes or removes."""
    pair = part.data, value_at(sent, part.path)
    return part.hints.vacated and pair in (({}, ABSENT), (ABSENT, {}))


def _merge_text(part: Part, before: Json, nulls_may_go: bool) -> None:
    """Write a client's edit into a stashed text, keeping all that the client did not see.

    `before` is what the reverse conversion gives for the kept text, with no edit. With no schema,
    a null that has gone may have been pruned, which is no edit.
    """
    hints = part.hints
    if not (hints.text and type(part.data) is type(part.now) is str):
        return
    if before == part.now:
        part.edited = False
        return
    try:
        kept, now = hints.text.read(part.data), hints.text.read(part.now)
        shown = hints.text.read(before) if type(before) is str else kept
        shown = _without_nulls(shown) if nulls_may_go else shown
        inside: Hints = replace(hints, text=None, whole=False)
        finder = PartFinder()
        alike = type(kept) is type(shown) is type(now) in (dict, list)
        if alike and (hidden := diff(kept, shown, UNKNOWN, inside)):
            finder.add(hidden, now, UNKNOWN, inside)
        for inner in finder.parts:
            if inner.edited and inner.hints.text:
                _merge_text(inner, value_at(shown, inner.path), nulls_may_go)
        merged = with_parts(now, [inner for inner in finder.parts if not inner.edited])
        part.data, part.edited = hints.text.rewrite(part.data, merged), False
    except ConversionError:  # The kept text is damaged.
        pass


def _without_nulls(value: Json) -> Json:
    if type(value) is dict:
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if type(value) is list else value


def _rewrite_text(part: Part) -> bool:
    """After a merged text has failed its trial, make the text hold only what the client sent."""
    if part.edited or not part.hints.text:
        return False
    try:
        part.data = part.hints.text.rewrite(part.data, part.hints.text.read(part.now))
    except ConversionError:
        return False
    return True
