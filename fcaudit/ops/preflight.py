"""What a command checks before it starts, so that a mistake is named now and not met by the first request."""

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connection

from fcaudit import vault
from fcaudit.engine.database import sql
from fcaudit.models import App


def database_answers() -> None:
    if not sql.POSTGRES:
        try:
            connection.ensure_connection()
        except DatabaseError as error:
            raise ImproperlyConfigured(
                f"Cannot open {connection.settings_dict['NAME']}: {error}. Check FCAUDIT_DATA_DIR, or restore a backup."
            ) from None
        return
    # Not at the top: on SQLite, a command never loads psycopg.
    from fcaudit.engine.database import pooler

    try:
        # Not through the pool, which tries for ten seconds and then reports only that time ran out.
        with sql.separate_connection() as separate, connection.wrap_database_errors:
            pooler.check(separate)
    except DatabaseError as error:
        cause = str(error).splitlines()[0]
        raise ImproperlyConfigured(
            f"Cannot connect to PostgreSQL: {cause}. Check that it is running, and the host, name and password in "
            "FCAUDIT_DATABASE_URL."
        ) from None


def secret_key_matches() -> None:
    for token in App.objects.order_by("pk").values_list("encrypted_salt", flat=True)[:1]:
        vault.check_key(token)
