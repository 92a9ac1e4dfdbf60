from django.apps import AppConfig
from django.contrib.admin import apps as admin


class FcauditConfig(AppConfig):
    default = True
    name = "fcaudit"
    verbose_name = "fcaudit"
    default_auto_field = "django.db.models.BigAutoField"


class AdminConfig(admin.AdminConfig):
    default = False
    default_site = "fcaudit.admin.site.default_site"
