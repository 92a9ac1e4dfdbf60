import django.db.models.deletion
from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0029_actor_export_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="event",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fcaudit.event",
            ),
        ),
        migrations.AddField(
            model_name="reportschedule",
            name="lost_addresses",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
        migrations.AddField(
            model_name="subscription",
            name="details",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="subscription",
            name="lost_addresses",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
    ]
