"""For `--ds tests.settings.postgresql`. The `django_db_setup` fixture starts the server, and fills in its address."""

from tests.settings import load

globals().update(load(FCAUDIT_DATABASE_URL="postgresql://postgres@127.0.0.1/not-started"))
