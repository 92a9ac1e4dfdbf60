import django.db.models.deletion
from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0007_disputes_and_cap_totals"),
    ]

    operations = [
        migrations.CreateModel(
            name="TrueResult",
            fields=[
                ("call_id", models.UUIDField(primary_key=True, serialize=False)),
                ("fact_for_id", models.UUIDField(db_index=True)),
                ("encrypted", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="call",
            name="fact_for",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="fact_calls",
                to="fcaudit.call",
            ),
        ),
        migrations.AddField(
            model_name="call",
            name="has_context",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="in_line",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="rulings",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="context",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="encrypted_inputs",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="said",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
        migrations.CreateModel(
            name="PlaceInLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("resource", models.CharField(max_length=40)),
                ("ordinal", models.BigIntegerField()),
                ("left_at", models.DateTimeField(null=True)),
                (
                    "call",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fcaudit.call",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("left_at__isnull", True)),
                        fields=["resource", "ordinal", "call"],
                        name="line_front",
                    ),
                    models.Index(fields=["call"], name="line_by_call"),
                ],
                "constraints": [models.UniqueConstraint(fields=("resource", "ordinal"), name="line_in_order")],
            },
        ),
    ]
