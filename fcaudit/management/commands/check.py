from typing import Any

from django.core.management.commands import check

from fcaudit.admin import pages


class Command(check.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        # Django checks only the pages of the admin that are loaded by then.
        pages.load()
        super().handle(*args, **options)
