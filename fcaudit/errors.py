"""Errors in a request or command, each with its HTTP status and code. A blocked call is a result, not an error."""


class RequestError(Exception):
    status = 400
    code = "invalid_request"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code


class ApiKeyExpired(RequestError):
    status, code = 401, "key_expired"


class Forbidden(RequestError):
    status, code = 403, "forbidden"


class NotFound(RequestError):
    status, code = 404, "not_found"


class Conflict(RequestError):
    status, code = 409, "conflict"


class Damaged(Conflict):
    """An encrypted value was copied from another row of the database, so it must not be used."""

    code = "record_damaged"

    def __init__(self, what: str) -> None:
        super().__init__(f"An encrypted value ({what}) does not belong to its record. Run: fcaudit verifyaudit")


class TooLarge(RequestError):
    status, code = 413, "body_too_large"


class KeyReused(RequestError):
    """An Idempotency-Key came again with a different body."""

    status, code = 422, "idempotency_key_reused"


class Unavailable(RequestError):
    status, code = 503, "unavailable"

    def __init__(self, message: str, *, code: str | None = None, retry_after_s: int = 1) -> None:
        super().__init__(message, code=code)
        self.retry_after_s = retry_after_s


class Unconfirmed(Unavailable):
    """The database went away during the commit. This is a 504, because a 503 promises that nothing was recorded."""

    status, code = 504, "unconfirmed"

    def __init__(self) -> None:
        super().__init__(
            "The database is unavailable, and the turn may be recorded. Send it again only with its Idempotency-Key."
        )
