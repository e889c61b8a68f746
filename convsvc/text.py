"""Text for a terminal or a log."""

# In characters: the longest name that Kubernetes allows.
_LONGEST_NAME = 253
# Names in one sentence: enough to see a pattern, and few enough for a line or two.
_NAMES_SHOWN = 5


def counted(count: int, noun: str) -> str:
    """Return "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str] | tuple[str, ...]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def escaped(line: str) -> str:
    """Escape control characters, so that a terminal shows them and does not obey them."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in line)


def one_line(text: str) -> str:
    """Put another program's message on one line, with spaces for its control characters."""
    return " ".join("".join(one if one.isprintable() else " " for one in text).split())


def printable(name: str) -> str:
    """Shorten a name that came in a request, and quote it if it has control characters."""
    name = name[:_LONGEST_NAME]
    return name if name.isprintable() else ascii(name)
