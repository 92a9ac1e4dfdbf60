"""A DRF view that does nothing, on the web server and with the threads that fcaudit uses."""

import sys

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import path
from granian import Granian

NO_USERS = {"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None}
urlpatterns = []


def application():
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="unused", REST_FRAMEWORK=NO_USERS)
    django = get_wsgi_application()
    from rest_framework.decorators import api_view
    from rest_framework.response import Response

    urlpatterns.append(path("", api_view(["POST"])(lambda request: Response({"done": bool(request.data)}))))

    def in_one_write(environ, start_response):
        response = django(environ, start_response)
        response.close()
        return list(response)

    return in_one_write


if __name__ == "__main__":
    port, processes, threads = map(int, sys.argv[1:])
    server = Granian(
        "bare", port=port, interface="wsgi", workers=processes, blocking_threads=threads, log_enabled=False
    )
    server.serve(target_loader=application, wrap_loader=False)
