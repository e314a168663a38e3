"""The syntax of glob patterns."""

from __future__ import annotations

import re

# Left uncompiled until a glob needs them; `re` caches the result.
_CHARACTER = r"\\.|[^\\]"
_TOKEN = rf"(?s)\[([!^]?+)(\]?+(?:\\.|[^\\\]])*+)\]|{_CHARACTER}|\\"
_CLASS_MEMBER = rf"(?s)({_CHARACTER})(?:-({_CHARACTER}))?"
_LITERAL = r"(?s)(?:\\.|[^\\*?\[])*+"
_NOTHING = "(?!)"


def unescape(text: str) -> str:
    """Drops the backslashes that escape a character."""
    return re.sub(r"(?s)\\(.)", r"\1", text)


def is_literal(pattern: str) -> bool:
    """Tells whether `pattern` has no wildcard."""
    return re.fullmatch(_LITERAL, pattern) is not None


def split_fixed(pattern: str) -> tuple[str, str]:
    """Splits a pattern into its leading directories without wildcards, unescaped, and the rest."""
    literal = re.match(_LITERAL, pattern)
    assert literal is not None
    end = literal[0].rfind("/") + 1
    return unescape(pattern[:end]), pattern[end:]


def compile_name(pattern: str) -> re.Pattern[str]:
    """Returns a regular expression whose `fullmatch` accepts the names that one component of a pattern does."""
    runs = [""]  # What lies between the stars.
    for token in re.finditer(_TOKEN, pattern):
        text = token[0]
        if text == "*":
            runs.append("")
        elif text == "?":
            runs[-1] += "."
        elif text in ("[", "\\"):  # An unclosed class, or an escape of nothing.
            return re.compile(_NOTHING)
        elif text[0] == "[":
            runs[-1] += _character_class(token[2], negated=bool(token[1]))
        else:
            runs[-1] += re.escape(text[-1])
    first, *rest = runs
    # An inner run takes its first match for good, or many stars would backtrack exponentially.
    inner = "".join(f"(?>.*?{run})" for run in rest[:-1])
    return re.compile(first + inner + (".*" + rest[-1] if rest else ""), re.DOTALL)


def _character_class(members: str, negated: bool) -> str:
    bounds = [(low[-1], (high or low)[-1]) for low, high in re.findall(_CLASS_MEMBER, members)]
    ranges = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in bounds if low <= high)
    if not ranges:
        return "." if negated else _NOTHING
    return f"[^{ranges}]" if negated else f"[{ranges}]"
