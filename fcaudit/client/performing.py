"""Running one of the app's functions, and saying how it ended."""

import logging

from fcaudit.client.encoding import encode, encode_result
from fcaudit.client.functions import HandOut, Prepare
from fcaudit.client.waiting import Io
from fcaudit.handling import Refusal

log = logging.getLogger("fcaudit.client")

_LONGEST_MESSAGE = 100_000


async def perform(io: Io, prepare: Prepare, call: HandOut) -> bytes:
    """Gives the outcome as the body of its report."""
    status_on_error = "failed"
    try:
        function = prepare(call)
        # From here on it may have had effect. For a read, the server makes `failed` of this.
        status_on_error = "unknown"
        return b'{"status":"succeeded","result":%s}' % encode_result(await io.call(function))
    except Refusal as refusal:
        return unsuccessful("refused", str(refusal))
    except Exception as error:
        log.exception("The tool %s raised, in call %s.", call.tool, call.context.id)
        return unsuccessful(status_on_error, f"{type(error).__name__}: {error}")


def unsuccessful(status: str, message: str) -> bytes:
    return encode({"status": status, "message": message[:_LONGEST_MESSAGE]})
