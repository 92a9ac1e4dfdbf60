from argparse import ArgumentParser
from typing import Any

from fcaudit.management import base
from fcaudit.models import SCOPES
from fcaudit.registry import apps, keys, times


class Command(base.AppCommand):
    help = "Create an API key and print it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--scopes", default="turns", help=f"some of {','.join(SCOPES)} (default: turns)")
        parser.add_argument("--actor", help="bind the key to this actor; it can then have turns and audit alone")
        parser.add_argument("--roles", default="", help="comma-separated: the roles of a bound key's turns")
        parser.add_argument("--label", default="")
        parser.add_argument("--rate-per-minute", type=int, metavar="N")
        parser.add_argument(
            "--expires", metavar="WHEN", help="a duration such as 12h or 90d, or a date or time in UTC (default: never)"
        )

    def handle(self, *args: Any, app: str, scopes: str, roles: str, expires: str | None, **options: Any) -> None:
        fields = {name: options[name] for name in ("actor", "label", "rate_per_minute")}
        fields |= {"scopes": keys.names_in(scopes.lower()), "roles": keys.names_in(roles)}
        expires_at = None if expires is None else keys.read_expiry(expires)
        self.stdout.write(keys.create(apps.find(app), by=self.by, expires_at=expires_at, **fields)[1])
        if expires_at:
            self.stderr.write(f"It expires at {times.in_utc(expires_at)}.", style_func=str)
