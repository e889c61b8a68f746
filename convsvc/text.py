"""Text for a terminal or a log."""


def counted(count: int, noun: str) -> str:
    """Return "1 step" or "2 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escaped(line: str) -> str:
    """Return `line` with its control characters escaped, so that a terminal obeys none."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in line)
