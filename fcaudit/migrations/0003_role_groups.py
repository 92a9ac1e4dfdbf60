from typing import Any

from django.db import migrations


def create_groups(apps: Any, schema_editor: Any) -> None:
    groups = apps.get_model("auth", "Group").objects.using(schema_editor.connection.alias)
    for name in ("viewer", "reviewer", "operator"):
        groups.get_or_create(name=name)


class Migration(migrations.Migration):
    dependencies = [("fcaudit", "0002_access"), ("auth", "0012_alter_user_first_name_max_length")]
    operations = [migrations.RunPython(create_groups, migrations.RunPython.noop)]
