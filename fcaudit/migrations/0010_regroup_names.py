from typing import Any

from django.db import migrations


def forget_revisions(apps: Any, schema_editor: Any) -> None:
    """The job that counts calls then groups every stored name again, by edit distance."""
    apps.get_model("fcaudit", "NameGrouping").objects.using(schema_editor.connection.alias).update(
        registry_revision="regroup"
    )


class Migration(migrations.Migration):
    dependencies = [("fcaudit", "0009_proxy")]
    operations = [migrations.RunPython(forget_revisions, migrations.RunPython.noop)]
