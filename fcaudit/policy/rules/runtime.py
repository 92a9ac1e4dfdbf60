"""Compiles and runs expressions on Google's CEL runtime. It is large, so it is imported only when a tool has a rule."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

from fcaudit.policy.rules import numbers
from fcaudit.policy.rules.errors import ExpressionError, SourceError, did_you_mean, reworded
from fcaudit.policy.rules.provenance import Provenance
from fcaudit.policy.rules.rewriting import with_exact_numbers

if TYPE_CHECKING:
    from cel_expr_python import cel

VARIABLES = ("args", "actor", "roles", "now", "context", "said", "calls", "facts")

_COMPLAINT = re.compile(r"<input>:(-?\d+):(-?\d+): (.*)")
_UNDECLARED = re.compile(r"undeclared reference to '\.?(\w+)")


# The checker's own declarations would refuse `size(args.items) * 1.5`, which `numbers` can work out.
ARITHMETIC = ("_+_", "_-_", "_*_", "_/_", "_%_")
_ORDERED = ("bool", "string", "bytes", "timestamp", "duration")
_OTHER_OVERLOADS = {
    "_+_": [
        *((one, one, one) for one in ("string", "bytes", "duration", "list")),
        ("timestamp", "duration", "timestamp"),
        ("duration", "timestamp", "timestamp"),
    ],
    "_-_": [("timestamp", "timestamp", "duration"), ("timestamp", "duration", "timestamp"), ("duration",) * 3],
    **{name: [(one, one, "bool") for one in _ORDERED] for name in numbers.BINARY if name not in ARITHMETIC},
}
_CARRIED = ("int", "uint", "double", "bytes")
# The `math` extension's own declarations would refuse `math.round(90)`, and `math.round(args.n) == 90`.
_MATH_OVERLOADS: dict[str, list[tuple[str, ...]]] = {
    **{
        name: [(one, "bool" if name.startswith("math.is") else "dyn") for one in ("int", "uint", "double")]
        for name in numbers.MATH
    },
    **{f"math.bit{name}": [("int",) * 3, ("uint",) * 3] for name in ("And", "Or", "Xor")},
    **{f"math.bitShift{side}": [("int",) * 3, ("uint", "int", "uint")] for side in ("Left", "Right")},
    "math.bitNot": [("int", "int"), ("uint", "uint")],
}
# The methods of `Provenance`. They differ with the conversation, so each evaluation is given its own.
_PROVENANCE: dict[str, list[tuple[str, ...]]] = {
    "typed": [(one, "bool") for one in ("string", "null", *_CARRIED)],
    "returned_by": [(one, "string", "bool") for one in ("string", "null", *_CARRIED)],
}


def _environment(math_version: int, **options: Any) -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

    texts, record = cel.Type.List(cel.Type.STRING), cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    types = (record, cel.Type.DYN, texts, cel.Type.TIMESTAMP, record, texts, cel.Type.List(record), record)
    variables = dict(zip(VARIABLES, types, strict=True))
    extensions = [
        ext_strings.ExtStrings(),
        ext_math.ExtMath(math_version),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
    ]
    return cel.NewEnv(variables=variables, extensions=[*extensions, ext_bindings.ExtBindings()], **options)


def _type(name: str) -> "cel.Type":
    from cel_expr_python import cel

    return cel.Type.List(cel.Type.DYN) if name == "list" else getattr(cel.Type, name.upper())


def _declared(name: str, signatures: Iterable[Sequence[str]], **implementation: Any) -> "cel.FunctionDecl":
    """Each signature names the types of the operands, and then that of the result."""
    from cel_expr_python import cel

    overloads = []
    for signature in signatures:
        types = [_type(one) for one in signature]
        overloads.append(cel.Overload("_".join((name, *signature)), types[-1], types[:-1], **implementation))
    return cel.FunctionDecl(name, overloads)


@cache
def _checking() -> "cel.Env":
    from cel_expr_python import cel

    functions = []
    for name in numbers.BINARY:
        result = "dyn" if name in ARITHMETIC else "bool"
        on_numbers = [(*pair, result) for pair in product(("int", "uint", "double"), repeat=2)]
        functions.append(_declared(name, [*on_numbers, *_OTHER_OVERLOADS.get(name, ())]))
    functions += [_declared(name, signatures) for name, signatures in (_MATH_OVERLOADS | _PROVENANCE).items()]
    functions.append(_declared("sum", [("list", "dyn")]))
    config = {"stdlib": {"exclude_functions": [{"name": name} for name in numbers.BINARY]}}
    # Version 0 has only the macros `math.greatest` and `math.least`.
    return _environment(math_version=0, config=cel.NewEnvConfigFromYaml(json.dumps(config)), functions=functions)


@cache
def _running() -> "cel.Env":
    pairs = [(*pair, "dyn") for pair in product(_CARRIED, repeat=2)]
    functions = [_declared(f"@{name}", pairs, impl=function) for name, function in numbers.BINARY.items()]
    for name, function in numbers.UNARY.items():
        operands = (*_CARRIED, "string") if name == "double" else _CARRIED
        functions.append(_declared(f"@{name}", [(one, "dyn") for one in operands], impl=function))
    functions += [_declared(f"@{name}", [("list", "dyn")], impl=one) for name, one in numbers.OF_A_LIST.items()]
    functions += [_declared(name, signatures) for name, signatures in _PROVENANCE.items()]
    return _environment(math_version=2, functions=functions)


def _provenance_functions(provenance: Provenance) -> "list[cel.Function]":
    from cel_expr_python import cel

    return [
        cel.Function(name, [_type(one) for one in operands], False, getattr(provenance, name), _type(result))
        for name, signatures in _PROVENANCE.items()
        for *operands, result in signatures
    ]


def check(text: str) -> "cel.Expression":
    """Parse and type-check an expression. Pass the result to `runnable` before running it."""
    try:
        return _checking().compile(text)
    except RuntimeError as error:
        raise _source_error(text, str(error)) from None


def runnable(checked: "cel.Expression", text: str) -> "cel.Expression | None":
    """The expression, rewritten for exact arithmetic. None if that makes it too deep for the runtime."""
    try:
        return _running().deserialize(with_exact_numbers(checked.serialize(), text))
    except RuntimeError:
        return None


def value_of(program: "cel.Expression", variables: Mapping[str, Any], provenance: Provenance | None = None) -> Any:
    functions = _provenance_functions(provenance) if provenance else None
    try:
        with pause_if_slow():
            result = program.eval(data=variables, functions=functions)
        value = result.plain_value()
    except (RuntimeError, ValueError, OverflowError, TypeError) as error:
        raise ExpressionError(f"{reworded(str(error))}.") from None
    except SystemError as error:
        # How the runtime fails on a list or a map that holds an optional value.
        raise ExpressionError(f"{reworded(str(error.__cause__))}.") from None
    # Most errors come back as values, whose plain form is their text.
    if isinstance(value, str) and result.type().name() == "ERROR":
        raise ExpressionError(f"{reworded(value)}.")
    return value


def _source_error(text: str, complaint: str) -> SourceError:
    found = _COMPLAINT.search(complaint)
    if not found:
        return SourceError("it is nested too deeply." if "recursion" in complaint else f"{reworded(complaint)}.", 0)
    lines_before = text.split("\n")[: max(int(found[1]) - 1, 0)]
    offset = sum(len(line) + 1 for line in lines_before) + max(int(found[2]) - 1, 0)
    if not (unknown := _UNDECLARED.match(found[3])):
        return SourceError(f"{reworded(found[3])}.", offset)
    if text[offset : offset + 1] == "(":
        return SourceError(f"there is no function '{unknown[1]}'.", offset)
    # The runtime points at the last dot of a selection.
    start = max(text.rfind(unknown[1] + ".", 0, offset + 1), 0) if text[offset : offset + 1] == "." else offset
    return SourceError(f"there is no variable '{unknown[1]}'{did_you_mean(unknown[1], VARIABLES)}", start)


# Python's own switch interval: any thread may hold the GIL for this long.
_SLOW_S = 0.005
_LONGEST_PAUSE_S = 0.1

# Shared, or one thread's slow evaluation would fill another's pause.
_pause_ends = 0.0


@contextmanager
def pause_if_slow() -> Iterator[None]:
    """After a slow evaluation, sleep briefly so that other threads can run.

    The runtime holds the GIL for a whole evaluation, which can take half a second. Another thread needs the GIL dozens
    of times to store one payment's outcome. If slow evaluations ran back to back, it would wait for one each time.
    """
    global _pause_ends
    began = time.thread_time()
    try:
        yield
    finally:
        if (took := time.thread_time() - began) > _SLOW_S:
            _pause_ends = max(_pause_ends, time.monotonic() + min(took, _LONGEST_PAUSE_S))
            while (left := _pause_ends - time.monotonic()) > 0:
                time.sleep(left)
