"""A DRF view that does nothing, on Granian, with one process and its threads."""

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
    server = Granian("bare", port=int(sys.argv[1]), interface="wsgi", blocking_threads=512, log_enabled=False)
    server.serve(target_loader=application, wrap_loader=False)
