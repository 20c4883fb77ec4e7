"""A measured profile, as text, data or a notebook's table."""

import html
import json
from typing import Any


class Profile:
    """It prints as `kiln time` does. `report` is that command's JSON, and `html` its page."""

    def __init__(self, text: str, report: str, page: str) -> None:
        self._text = text
        self.report: dict[str, Any] = json.loads(report)
        self.html = page

    @property
    def latency_ms(self) -> float:
        """The median time of a run."""
        return float(self.report["latency_ms"]["median"])

    @property
    def steps(self) -> list[dict[str, Any]]:
        """A row for each step, with its `name`, `time_ms`, source `layers`, `flops` and `bytes`."""
        return list(self.report["per_layer_info"])

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        total = sum(step["time_ms"] for step in self.steps) or 1
        rows = [row("th", "Step", "Time (ms)", "Share", "Layers")]
        for step in self.steps:
            time, layers = step["time_ms"], ", ".join(step["layers"])
            rows.append(row("td", step["name"], f"{time:.4f}", f"{time / total:.1%}", layers))
        setting = "{model} on {device}, {precision}, batch {batch}".format_map(self.report)
        caption = f"<caption>{html.escape(setting)}: {self.latency_ms:.3f} ms</caption>"
        return f"<table>{caption}{''.join(rows)}</table>"
