"""A Python handler that the servers of these tests load."""

import fcaudit


@fcaudit.handler("raise_with_arguments")
def raise_with_arguments(call, /, **arguments):
    raise ValueError(f"Cannot charge {arguments!r}")
