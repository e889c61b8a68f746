"""How the demo looks. Whatever a program printed is shown as text, never read as markup."""

import shlex

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

# In columns. Longer lines of prose are hard to read, however wide the terminal.
_WIDTH = 100


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _WIDTH)
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print()
        self._console.rule(Text(f"{self._steps}. {title}", "bold"), align="left", style="cyan")

    def say(self, prose: str, style: str = "") -> None:
        self._indented(Text(prose, style), top=1)

    def command(self, *words: str, spaced: bool = True) -> None:
        """Print a command on one line, so that it can be copied."""
        if spaced:
            self._console.print()
        line = Text.assemble(("  $ ", "cyan"), (shlex.join(words), "bold"))
        self._console.print(line, soft_wrap=True)

    def output(self, printed: str, style: str = "dim") -> None:
        self._indented(Text(printed.rstrip(), style))

    def lines(self, lines: list[str], style: str) -> None:
        for line in lines:
            self._console.print(Text(f"  {line}", style), soft_wrap=True)

    def code(self, language: str, sources: dict[str, str]) -> None:
        """Print titled sources side by side."""
        row = Table.grid(expand=True, padding=(0, 1))
        panels = []
        for title, source in sources.items():
            row.add_column(ratio=1)
            syntax = Syntax(source.strip(), language, theme="ansi_dark", word_wrap=True)
            panels.append(Panel(syntax, title=Text(title), title_align="left", border_style="dim"))
        row.add_row(*panels)
        self._indented(row, top=1)

    def _indented(self, renderable: RenderableType, top: int = 0) -> None:
        self._console.print(Padding(renderable, (top, 0, 0, 2), expand=False))
