"""The slowest of the steps that run in the front, each on a field of its own."""

from convsvc import Converter, Version, added, duration, each, move, quantity, to_list, unwrap

converter = Converter(
    "bench.example.com/Burden",
    Version("v1"),
    Version(
        "v2",
        each("spec.moved", *(move(f"f{number}", to=f"f{number + 1}") for number in range(40))),
        each("spec.filled", added("more", default={"numbers": [*range(500)]})),
        each("spec.durations", duration("", "go", "seconds")),
        each("spec.quantities", quantity("", "Mi")),
        each("spec.maps", to_list("", key="name", value="value")),
        unwrap("spec.list"),
    ),
)
