"""Say what is wrong with a line of `index:value` pairs, and where."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from fastsvm._files.scanner import LARGEST_INDEX

_LINES_SAMPLED = 6  # enough to see past a title, an empty row and a header
_LISTS = "To read lists of labels, call load_svmlight_file with multilabel=True."
_SPACES = r"\s+"
_NUMBER = r'\s*"?[-+]?[\d.,]+(?:[eE][-+]?\d+)?"?\s*'
#: A comment, whose group is set if it is really a cell in which a spreadsheet shows an error.
_COMMENT = re.compile(
    rb"#(?:((?:N/[AD]|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|ERROR!)(?=[ \t\r]*$|\t| +[#\d])"
    rb"|[^\s#a-z]{2,20}[!?](?=[ \t]+\d+:[-+.\d])|#{2,40}(?=\t\d+:))|)[^\n]*",
    re.MULTILINE,
)


class Text(NamedTuple):
    """A file's content, and how to blame a place in it."""

    name: str
    content: bytes

    def error(self, at: int, cause: str) -> ValueError:
        """Return the error for a fault at the offset `at`."""
        line = self.content.count(b"\n", 0, at) + 1
        return ValueError(f"{self.name}, line {line}: {cause}")

    def require_no_error_cell(self, start: int, stop: int) -> None:
        """Raise if a spreadsheet's #N/A, or one of its kind, would pass for a comment."""
        if self.content.find(b"#", start, stop) < 0:
            return
        for comment in _COMMENT.finditer(self.content, start, stop):
            if comment[1]:
                cell = "#" + comment[1].decode(errors="replace")
                cause = f"{cell!r} is a spreadsheet's error, not a number. Mend or remove the row."
                raise self.error(comment.start(), cause)

    def explain(self, at: int) -> ValueError:
        """Return the error for the token at which the scanner gave up."""
        start = self.content.rfind(b"\n", 0, at) + 1
        lines = self.content[start : start + 2**16].decode(errors="replace").split("\n")
        token = re.split(rb"[ \t\r\n]", self.content[at : at + 60])[0].decode(errors="replace")
        if "\0" in lines[0]:
            cause = (
                "this is not text (or it is UTF-16 without a byte order mark). Save it as UTF-8."
            )
        else:
            earlier = self.content.count(b"\n", 0, start)
            is_first = not self.content[start:at].strip()
            cause = _table_cause(self.name, lines, earlier) or _token_cause(token, is_first)
        return self.error(at, cause)


def _table_cause(name: str, lines: list[str], earlier: int) -> str | None:
    """If these lines, after `earlier` others, are a table of cells, say how to convert it."""
    lines = [line.partition("#")[0].strip() for line in lines[:_LINES_SAMPLED]]
    has_pairs = [re.search(r"(^|\s)\d+:(?!\d\d:|\d\d[,;])", line) for line in lines]
    if has_pairs[0]:
        return None
    for mark in ";", "\t", ",", None:
        rows = [line.split(mark) for line in lines]
        numeric = [
            k
            for k, row in enumerate(rows)
            if row[1:] and all(re.fullmatch(_NUMBER, c) for c in row)
        ]
        if (numeric and not any(has_pairs)) or (mark and rows[0][1:]):
            skipped = earlier + (numeric[0] if numeric else 1)
            options = f"sep={mark or _SPACES!r}, header=None, skiprows={skipped}"
            if mark in (";", "\t") and numeric and "," in lines[numeric[0]]:
                options += ", decimal=','"
            return (
                "this looks like a CSV file, but LIBSVM's format is 'label index:value ...'. "
                "If the label is in its first column, these lines convert it:\n"
                "    import fastsvm, pandas\n"
                f"    table = pandas.read_csv({name!r}, {options})\n"
                f"    fastsvm.dump_svmlight_file(table.iloc[:, 1:], table[0], {name + '.libsvm'!r})"
            )
    return None


def _token_cause(token: str, is_first: bool) -> str:
    index, colon, value = token.partition(":")
    if odd := next((c for c in token if not (c.isascii() or c.isalpha()) or c < " "), None):
        named = f"U+{ord(odd):04X} {unicodedata.name(odd, '')}".strip()
        return f"{token!r} has the character {named}. Use plain spaces, digits and signs."
    if is_first and re.fullmatch(r"[-+\d.]+(,[-+\d.]+)+", token):
        return (
            f"the label {token!r} has a comma. Use a decimal point, and one label for each row. "
            + _LISTS
        )
    if not colon:
        wanted = "a numeric label" if is_first else "index:value" if token else "more numbers"
        return f"expected {wanted}, found {token!r}."
    if not re.fullmatch(r"[0-9]+", index):
        return f"the index in {token!r} is not a whole number from 0 up."
    if int(index) > LARGEST_INDEX:
        return f"the index in {token!r} is beyond the limit of {LARGEST_INDEX}."
    if "," in value:
        return (
            f"the value in {token!r} has a comma. Use a decimal point, and spaces between features."
        )
    return f"the value in {token!r} is missing or is not a finite number."
