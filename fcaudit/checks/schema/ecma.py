"""ECMA-262 patterns, respelled for the Rust engines, which read `.`, `\\b`, classes and braces differently."""

import re

_SPACE = r"\t-\r \xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}"
_WORD = "[0-9A-Za-z_]"
_SETS = {"d": "[0-9]", "D": "[^0-9]", "w": _WORD, "W": "[^0-9A-Za-z_]", "s": f"[{_SPACE}]", "S": f"[^{_SPACE}]"}
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0, "b": 8}
_EVERYTHING = r"\x{0}-\x{10ffff}"
_ESCAPE = (
    r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|u\{[0-9a-fA-F]+\}|x[0-9a-fA-F]{2}"
    r"|[pP]\{[^}]*\}|c[A-Za-z]|k<\w+>|.)"
)
_TOKEN = re.compile(
    rf"{_ESCAPE}|\[(?:[^\]\\]|\\.)*\]|\{{\d+(?:,\d*)?\}}|\(\?(?:<?[=!]|P?<\w+>|[a-z-]*[:)])|.", re.DOTALL
)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_BACK_REFERENCE = re.compile(r"\\(?:[1-9]|k<\w+>)")
_DOT_ALL = re.compile(r"\(\?[a-z]*s[a-z]*\)")

LOOK_AHEAD = ("(?=", "(?!")


def tokens(pattern: str) -> list[str]:
    return _TOKEN.findall(pattern)


def needs_backtracking(parts: list[str]) -> bool:
    return any(part in (*LOOK_AHEAD, "(?<=", "(?<!") or _BACK_REFERENCE.fullmatch(part) for part in parts)


def respell(parts: list[str]) -> str:
    """The same pattern in Rust's syntax, for the engine that `needs_backtracking` picks."""
    special = {"{": r"\{", "}": r"\}", "]": r"\]", r"\A": "^", r"\Z": "$", r"\z": "$"}
    if not any(map(_DOT_ALL.fullmatch, parts)):
        special["."] = r"[^\n\r\x{2028}\x{2029}]"
    if needs_backtracking(parts):
        special[r"\b"] = f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
        special[r"\B"] = f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))"
    else:
        special |= {r"\b": r"(?-u:\b)", r"\B": r"(?-u:\B)"}
    return "".join(special.get(part) or _respell_part(part) for part in parts)


def _respell_part(part: str) -> str:
    if part in ("[", "\\"):
        raise ValueError("it is cut short")
    if part.startswith("["):
        return _character_class(part[1:-1])
    if not part.startswith("\\") or _BACK_REFERENCE.fullmatch(part):
        return part
    atom = _atom(part)
    return atom if isinstance(atom, str) else _span(atom, atom)


def _atom(part: str) -> int | str:
    """A character's code, or the text of a set."""
    if len(part) == 1:
        return ord(part)
    letter, rest = part[1], part[2:]
    if not rest:
        return _SETS.get(letter) or _CONTROLS.get(letter, ord(letter))
    if letter in "pP":
        return part
    if letter == "c":
        return ord(rest) % 32
    if "\\" in rest:
        return ord(bytes.fromhex(part.replace("\\u", "")).decode("utf-16-be"))
    return int(rest.strip("{}"), 16)


def _span(first: int, last: int) -> str:
    # Surrogates never reach a pattern, and Rust has no name for them.
    first, last = 0xE000 if 0xD800 <= first < 0xE000 else first, 0xD7FF if 0xD800 <= last < 0xE000 else last
    if first == 0xE000 and last == 0xD7FF:
        return f"[^{_EVERYTHING}]"
    return f"\\x{{{first:x}}}" if first == last else f"\\x{{{first:x}}}-\\x{{{last:x}}}"


def _character_class(body: str) -> str:
    negated = body.startswith("^")
    parts = _CLASS_TOKEN.findall(body.removeprefix("^"))
    if not parts:
        return f"[{_EVERYTHING}]" if negated else f"[^{_EVERYTHING}]"
    pieces, index = [], 0
    while index < len(parts):
        first = _atom(parts[index])
        last = _atom(parts[index + 2]) if index + 2 < len(parts) and parts[index + 1] == "-" else None
        if isinstance(first, int) and isinstance(last, int):
            pieces.append(_span(first, last))
            index += 3
        else:
            pieces.append(first if isinstance(first, str) else _span(first, first))
            index += 1
    return f"[{'^' if negated else ''}{''.join(pieces)}]"
