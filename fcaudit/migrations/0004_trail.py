import django.db.models.deletion
from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0003_role_groups"),
    ]

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("seq", models.BigIntegerField(primary_key=True, serialize=False)),
                ("head", models.CharField(max_length=64)),
                ("previous", models.CharField(max_length=64)),
                ("at", models.DateTimeField()),
                ("signature", models.CharField(max_length=128)),
            ],
        ),
        migrations.CreateModel(
            name="RetentionMark",
            fields=[
                (
                    "app",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="fcaudit.app",
                    ),
                ),
                ("reached", models.UUIDField()),
                ("waiting_turns", fcaudit.models.fields.JsonText(default=list)),
            ],
        ),
        migrations.AddField(
            model_name="app",
            name="retention_days",
            field=models.PositiveIntegerField(
                blank=True, help_text="Days after which the data in calls and turns is erased. Empty: never.", null=True
            ),
        ),
        migrations.AddField(
            model_name="event",
            name="chain",
            field=models.CharField(max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="event",
            name="data_digest",
            field=models.CharField(max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="event",
            name="erasure_mac",
            field=models.CharField(max_length=32, null=True),
        ),
        migrations.AddField(
            model_name="event",
            name="mac",
            field=models.CharField(default="", max_length=48),
        ),
        migrations.AddField(
            model_name="event",
            name="previous_digest",
            field=models.CharField(max_length=64, null=True),
        ),
        migrations.CreateModel(
            name="Erasure",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("requested_at", models.DateTimeField()),
                ("requested_by", models.TextField()),
                ("encrypted_actor", models.TextField(null=True)),
                ("waiting_turns", fcaudit.models.fields.JsonText(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "app",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="fcaudit.app"),
                ),
            ],
        ),
    ]
