"""Progress, as live bars in a terminal or a notebook and as plain lines in a log."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 10


class Display:
    def __init__(self, verbose: bool = True) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._verbose, self._is_live = verbose, verbose and self._console.is_terminal
        self._bars = Progress(
            BarColumn(bar_width=16),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._is_live,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: dict[str, tuple[str, float]] = {}

    def __enter__(self) -> "Display":
        if self._is_live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bars.stop()

    def say(self, table: str, text: str) -> None:
        lines = (f"[{table}] {line}" if table else line for line in text.splitlines())
        if self._is_live:
            self._console.print("\n".join(lines), soft_wrap=True)
        elif self._verbose:
            print("\n".join(lines), file=self._console.file, flush=True)

    def status(self, table: str, stage: str, detail: str = "", done: float = 0.0) -> None:
        """Show where a table's run stands. A log gets each new stage, and a line now and then."""
        text = f"{stage}: {detail}" if detail else stage
        if self._is_live:
            if table not in self._tasks:
                self._tasks[table] = self._bars.add_task("", total=1)
            description = f"[{table}] {text}" if table else text
            self._bars.update(
                self._tasks[table], description=description, completed=min(done, 0.99)
            )
            return
        last_stage, last_time = self._printed.get(table, ("", 0.0))
        if stage != last_stage or time.monotonic() > last_time + _SECONDS_BETWEEN_LINES:
            self._printed[table] = (stage, time.monotonic())
            self.say(table, text)

    def clear(self, table: str) -> None:
        if table in self._tasks:
            self._bars.remove_task(self._tasks.pop(table))
