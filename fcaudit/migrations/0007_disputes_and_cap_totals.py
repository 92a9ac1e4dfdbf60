from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0006_open_mcp_call"),
    ]

    operations = [
        migrations.CreateModel(
            name="RunMark",
            fields=[
                ("subject", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("number", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="WaitingRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("turn_id", models.UUIDField(db_index=True)),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="call",
            name="disputed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="freed_key",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
        migrations.AddField(
            model_name="openmcpcall",
            name="request",
            field=models.CharField(db_index=True, max_length=40, null=True),
        ),
        migrations.AddField(
            model_name="spend",
            name="ordinal",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="spend",
            name="released_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="spend",
            name="running_total",
            field=models.TextField(null=True),
        ),
    ]
