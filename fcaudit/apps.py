from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.contrib.admin import apps as admin
from django.db.models.signals import pre_delete


class FcauditConfig(AppConfig):
    default = True
    name = "fcaudit"
    verbose_name = "fcaudit"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from fcaudit.engine.database import sql

        sql.close_at_exit()
        pre_delete.connect(_before_deleting_a_user, sender="auth.User")
        if settings.FCAUDIT_TRACING:
            from fcaudit.engine.tracing import spans

            spans.start()


def _before_deleting_a_user(instance: Any, **signal: Any) -> None:
    from fcaudit.ops.login import users

    users.before_deleting(instance)


class AdminConfig(admin.SimpleAdminConfig):
    default = False
    default_site = "fcaudit.admin.site.default_site"
