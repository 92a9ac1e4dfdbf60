from django.contrib.auth.management.commands import createsuperuser

from fcaudit.management import base


class Command(base.Command, createsuperuser.Command):
    help = "Create a user of the admin who sees every app and manages the other users."
