import django.db.models.deletion
from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0033_spend_differences"),
    ]

    operations = [
        migrations.CreateModel(
            name="StoredDraft",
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
                ("drafted_at", models.DateTimeField()),
                ("since", models.DateTimeField(null=True)),
                ("calls", models.PositiveIntegerField()),
                ("notes", fcaudit.models.fields.JsonText()),
                ("tool_notes", fcaudit.models.fields.JsonText()),
            ],
        ),
        migrations.CreateModel(
            name="StoredSuggestion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("identity", models.CharField(max_length=16)),
                ("dismissed", models.BooleanField(default=False)),
                ("kind", models.CharField(max_length=20)),
                ("change", fcaudit.models.fields.JsonText()),
                ("evidence", fcaudit.models.fields.JsonText()),
                ("doubtful", models.BooleanField()),
                ("stopped", models.PositiveIntegerField(null=True)),
                ("stopped_ids", fcaudit.models.fields.JsonText()),
                ("not_judged", models.PositiveIntegerField()),
                (
                    "tool",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="fcaudit.tool"),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="fcaudit.toolversion"
                    ),
                ),
            ],
            options={
                "verbose_name": "suggestion",
                "constraints": [models.UniqueConstraint(fields=("tool", "identity"), name="suggestion_identity")],
            },
        ),
    ]
