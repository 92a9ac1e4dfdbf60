from django.apps import AppConfig


class FcauditConfig(AppConfig):
    name = "fcaudit"
    verbose_name = "fcaudit"
    default_auto_field = "django.db.models.BigAutoField"
