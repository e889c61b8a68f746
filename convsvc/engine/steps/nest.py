"""A `move` into the field's own child, or out to its own ancestor."""

from convsvc.engine.projection import put
from convsvc.engine.schema import UNKNOWN, Schema, known_at
from convsvc.engine.steps.lens import ANY, Lens, Way
from convsvc.kube.paths import Path, format_path
from convsvc.kube.values import ABSENT, Json, value_at


class Nest(Lens):
    """Works on the outer of the two paths: `3` on one side is `{"value": 3}` on the other."""

    def __init__(self, path: str, to: Path) -> None:
        super().__init__("move", path, to=format_path(to))
        self.to = to
        self.inwards = len(to) > len(self.segments)
        outer, inner = sorted((self.segments, to), key=len)
        self.segments, self.inner = outer, inner[len(outer) :]

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Wrap the value in objects, and take it out again."""
        bare = older if self.inwards else newer
        holds_object = bare.get("type") == "object"

        def take(value: Json) -> Json:
            return value_at(value, self.inner)

        def nest(value: Json) -> Json:
            if not holds_object and take(value) is not ABSENT:
                return value
            for key in reversed(self.inner):
                value = {key: value}
            return value

        takes = ANY if holds_object or "type" not in bare else ANY - {dict}
        inwards = Way(
            nest, takes, frozenset({dict}), exact=lambda value: type(value) in ANY - {dict}
        )
        outwards = Way(take, frozenset({dict}), ANY)
        return (inwards, outwards) if self.inwards else (outwards, inwards)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Wrap the schema, or take it out."""
        if up != self.inwards:
            return known_at(schema, self.inner)
        # Whatever else the object holds is kept by the step itself.
        return put({"type": "object"} if hint is UNKNOWN else hint, self.inner, schema)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require the source before and the destination after."""
        self.find(older, self.segments if self.inwards else self.segments + self.inner, names[0])
        self.find(newer, self.to, names[1])
