"""`fcaudit` with a few more routes, which show what the server does with a view."""

import asyncio
import itertools
import os
import threading
from collections import Counter

import django
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path

from fcaudit.cli import main

counts = Counter()


async def wait(request):
    counts["waiting"] += 1
    try:
        await asyncio.Event().wait()
    finally:
        counts["waiting"] -= 1


async def state(request):
    return JsonResponse({**counts, "threads": threading.active_count(), "body": len(request.read())})


def endless(request):
    def lines():
        try:
            for counts["lines"] in itertools.count():
                yield b"x" * 1024
        finally:
            counts["closed"] += 1

    return StreamingHttpResponse(lines())


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "fcaudit.settings"
    django.setup()
    from fcaudit.urls import urlpatterns

    urlpatterns[:0] = [path("api/v1/wait", wait), path("api/v1/state", state), path("endless", endless)]
    main()
