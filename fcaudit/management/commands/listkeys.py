from datetime import datetime
from typing import Any

from fcaudit.management import base
from fcaudit.models import ApiKey
from fcaudit.registry import apps

_HEADINGS = ("PREFIX", "STATE", "CREATED (UTC)", "EXPIRES", "LAST USED", "SCOPES", "ACTOR", "LABEL")


class Command(base.AppCommand):
    help = "List an app's API keys, oldest first, with when each expires and when it was last used."

    def handle(self, *args: Any, app: str, **options: Any) -> None:
        keys = ApiKey.objects.filter(app=apps.find(app)).select_related("allowance").order_by("pk")
        rows = [_HEADINGS, *map(_row, keys)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(key: ApiKey) -> tuple[str, ...]:
    return (
        key.prefix,
        "revoked" if key.revoked_at else "expired" if key.has_expired else "active",
        _minute(key.created_at),
        _minute(key.expires_at) or "-",
        _minute(key.last_used_at) or ("never" if key.is_use_recorded else "unknown"),
        ",".join(key.scopes),
        key.actor or "-",
        key.label,
    )


def _minute(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""
