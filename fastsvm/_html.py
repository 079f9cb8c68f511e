"""A card for notebooks, in the colours of scikit-learn's diagrams. All text in it is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fastsvm._parameters import sklearn_settings

_MOST_CHARACTERS = 300  # of one cell, so that thousands of features do not flood the page
#: The header and the body, before and after a fit. Styles are inline, so that none can leak.
_COLOURS = {False: ("#ffe0b3", "#fff5e6"), True: ("#d4ebff", "#f0f8ff")}
_CELL = "padding:.15em .6em;text-align:left;color:#000;background:none;overflow-wrap:break-word"


class Section(NamedTuple):
    """A table that folds away."""

    title: str
    rows: Iterable[Sequence[object]]
    is_open: bool = False
    has_header: bool = False


def listing(title: str, items: Mapping[str, object], is_open: bool = False) -> Section:
    """Return a section of names and values."""
    return Section(title, items.items(), is_open)


def _cell(value: object, tag: str) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    text = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
    return f'<{tag} style="{_CELL}">{html.escape(text)}</{tag}>'


def _section(section: Section) -> str:
    rows = "".join(
        '<tr style="background:none">'
        + "".join(_cell(value, "th" if section.has_header and k == 0 else "td") for value in row)
        + "</tr>"
        for k, row in enumerate(section.rows)
    )
    return rows and (
        f'<details{" open" * section.is_open} style="padding:.3em .6em">'
        f'<summary style="cursor:pointer">{html.escape(section.title)}</summary>'
        f'<table style="border-collapse:collapse;margin:.2em 0">{rows}</table></details>'
    )


def card(
    title: str, is_fitted: bool, sections: Iterable[Section], notes: Iterable[str] = ()
) -> str | None:
    """Return the HTML, or None if scikit-learn has been told to show text."""
    if sklearn_settings().get("display") == "text":
        return None
    header, body = _COLOURS[is_fitted]
    warnings = "".join(
        f'<div style="padding:.4em .6em;background:{_COLOURS[False][0]}">{html.escape(note)}</div>'
        for note in notes
    )
    return (
        '<div style="display:inline-block;min-width:14em;max-width:52em;font-family:monospace;'
        f'color:#000;background:{body};border:1px dotted #000;border-radius:.25em;overflow:hidden">'
        f'<div style="padding:.5em .6em;background:{header}"><b>{html.escape(title)}</b> '
        f'<span style="color:#666">fastsvm{", not fitted" * (not is_fitted)}</span></div>'
        f"{warnings}{''.join(map(_section, sections))}</div>"
    )
