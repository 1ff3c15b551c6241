"""A table, as text and as HTML. Whatever a cell holds is shown as text."""

import html
import itertools
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dnn.callbacks.progress import printable
from dnn.core import arguments

Row = dict[str, str]
_GAP = "  "
# No colours, so that the table suits a light theme and a dark one.
_CELL = "padding:2px 10px;white-space:pre-wrap;text-align:"


class Table(NamedTuple):
    """Rows of cells by heading. The columns that are `numeric` are aligned to the right."""

    title: str
    rows: list[Row]
    numeric: Collection[str]
    footer: Sequence[str]

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row))

    def text(self, width: int | None = None, positions: Sequence[float] | None = None) -> str:
        """`positions` are where the columns end, as shares of the `width`."""
        cells = self._cells()
        widths = _widths(cells, width, positions)
        rule = "-" * (sum(widths) + len(_GAP) * (len(widths) - 1))
        header, *body = (self._line(row, widths) for row in cells)
        table = [rule, header, rule, *body, rule] if self.rows else []
        return "\n".join([printable(self.title), *table, *self.footer])

    def html(self) -> str:
        sides = ["right" if heading in self.numeric else "left" for heading in self.headings]

        def row(tag: str, cells: list[str]) -> str:
            parts = (
                f'<{tag} style="{_CELL}{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        header, *body = self._cells()
        # The classes keep MathJax away from a name with dollars in it.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<b>{html.escape(printable(self.title))}</b>"
            '<table style="margin:6px 0;table-layout:auto;font-variant-numeric:tabular-nums">'
            f"<thead>{row('th', header)}</thead>"
            f"<tbody>{''.join(row('td', cells) for cells in body)}</tbody></table>"
            f"<small>{'<br>'.join(map(html.escape, self.footer))}</small></div>"
        )

    def _cells(self) -> list[list[str]]:
        headings = self.headings
        return [headings, *([printable(row.get(h, "")) for h in headings] for row in self.rows)]

    def _line(self, cells: list[str], widths: list[int]) -> str:
        wrapped = [textwrap.wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
        right = [heading in self.numeric for heading in self.headings]
        return "\n".join(
            _GAP.join(map(_padded, line, widths, right)).rstrip()
            for line in itertools.zip_longest(*wrapped, fillvalue="")
        )


def in_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**power:.2f} {('B', 'KB', 'MB', 'GB')[power]}"


def _padded(text: str, width: int, right: bool) -> str:
    spaces = " " * (width - _length(text))
    return spaces + text if right else text + spaces


def _length(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def _widths(cells: list[list[str]], total: int | None, ends: Sequence[float] | None) -> list[int]:
    needed = [max(map(_length, column)) for column in zip(*cells, strict=True)]
    if not needed or (total is None and ends is None):
        return needed
    if ends is None:
        ends = [end / sum(needed) for end in itertools.accumulate(needed)]
    if len(ends) != len(needed):
        raise arguments.invalid("summary", "positions", f"{len(needed)} shares", ends)
    gaps = len(_GAP) * (len(needed) - 1)
    room = (
        sum(needed) if total is None else arguments.integer("summary", "line_length", total) - gaps
    )
    cuts = [0, *(round(room * share) for share in ends)]
    return [max(end - start, 1) for start, end in itertools.pairwise(cuts)]
