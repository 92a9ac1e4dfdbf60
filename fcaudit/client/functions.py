"""The app's own functions: giving one a call's arguments, and saying how it ended."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from fcaudit.client.encoding import encode, encode_result
from fcaudit.client.values import Json
from fcaudit.handling import Refusal

if TYPE_CHECKING:
    from fcaudit.client.waiting import Io

log = logging.getLogger("fcaudit.client")

_LONGEST_MESSAGE = 100_000


@dataclass(frozen=True)
class CallContext:
    """A parameter of this type is filled in by the client, and hidden from the model."""

    id: str
    actor: str | None


@dataclass(frozen=True)
class HandOut:
    """The gate's permission for the app to run one call, once."""

    context: CallContext
    # The call's index in its turn. A lookup, which fetches a fact for a rule, has the index of the call that needs it.
    position: int
    tool: str
    arguments: Json
    # The tool is only observed, and a check would have stopped this call.
    would_block: bool
    is_lookup: bool = False


# Finds a call's function and binds its arguments, but does not run it. So if this raises, the call did not run.
Prepare = Callable[[HandOut], Callable[[], Any]]


def prepare_untyped(function: Callable[..., Any]) -> Prepare:
    """For a function that was declared by hand, and so expects plain JSON values."""
    signature = inspect.signature(function)

    def prepare(call: HandOut) -> Callable[[], Any]:
        signature.bind(**call.arguments)
        return partial(function, **call.arguments)

    return prepare


async def perform(io: "Io", prepare: Prepare, call: HandOut) -> bytes:
    """Run the call's function. Gives the body of the request that reports its outcome."""
    status_on_error = "failed"
    try:
        function = prepare(call)
        # From here on it may have had effect. For a read, the server records `unknown` as `failed`.
        status_on_error = "unknown"
        return b'{"status":"succeeded","result":%s}' % encode_result(await io.call(function))
    except Refusal as refusal:
        return unsuccessful("refused", str(refusal))
    except Exception as error:
        log.exception("The tool %s raised, in call %s.", call.tool, call.context.id)
        return unsuccessful(status_on_error, f"{type(error).__name__}: {error}")


def unsuccessful(status: str, message: str) -> bytes:
    return encode({"status": status, "message": message[:_LONGEST_MESSAGE]})
