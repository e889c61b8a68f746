"""The converters that are being served, by kind."""

from collections.abc import Iterable, Iterator

from convsvc.errors import DefinitionError
from convsvc.plugins.converter import Converter


class Registry:
    """Holds one converter for each group and kind."""

    def __init__(self, converters: Iterable[Converter]) -> None:
        self._converters: dict[tuple[str, str], Converter] = {}
        for converter in converters:
            first = self._converters.setdefault((converter.group, converter.kind), converter)
            if first is not converter:
                places = f"{_place(first)} and {_place(converter)}"
                problem = f"two converters for {converter.name}: {places}"
                raise DefinitionError(problem, fix="remove one of them")

    def get(self, group: str, kind: str) -> Converter | None:
        """Return the converter for a kind, if there is one."""
        return self._converters.get((group, kind))

    def __iter__(self) -> Iterator[Converter]:
        return iter(self._converters.values())


def _place(converter: Converter) -> str:
    return "{}:{}".format(*converter.origin) if converter.origin else "an unknown file"
