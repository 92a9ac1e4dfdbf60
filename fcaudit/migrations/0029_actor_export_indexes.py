import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0028_key_expiry_and_old_secrets"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="event",
            index=models.Index(condition=models.Q(("turn__isnull", False)), fields=["turn"], name="event_by_turn"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                django.db.models.functions.text.Lower("actor"),
                models.F("app"),
                models.F("id"),
                condition=models.Q(("actor__isnull", False)),
                name="turn_by_actor",
            ),
        ),
    ]
