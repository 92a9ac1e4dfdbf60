"""The reviewer's pages. Importing a module here adds its pages to the site."""

from fcaudit.admin import (  # noqa: F401
    calls,
    dashboard,
    problems,
    reports,
    unknown_names,
)
