"""Settings under which a process soon gives up on a database that is down."""

from fcaudit.settings import *  # noqa: F403

DATABASES["default"]["OPTIONS"]["pool"]["timeout"] = 1.5  # noqa: F405
