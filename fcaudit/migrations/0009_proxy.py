import django.db.models.deletion
from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0008_business_rules"),
    ]

    operations = [
        migrations.CreateModel(
            name="Upstream",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("url", models.TextField()),
                ("encrypted_headers", models.TextField(blank=True)),
                ("adopt", models.BooleanField()),
                ("fallback", models.TextField()),
                (
                    "app",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="upstreams", to="fcaudit.app"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("app", "name"), name="upstream_name")],
            },
        ),
        migrations.CreateModel(
            name="Reply",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField()),
                ("conversation", models.CharField(max_length=255)),
                ("run", models.CharField(max_length=40)),
                ("parent_id", models.UUIDField(null=True)),
                ("followed_by", models.CharField(max_length=40, null=True)),
                ("words", models.CharField(max_length=40)),
                ("claims", models.CharField(max_length=40, null=True)),
                ("handed_out", fcaudit.models.fields.JsonText(null=True)),
                ("writes", fcaudit.models.fields.JsonText(null=True)),
                ("encrypted_rounds", models.TextField(null=True)),
                (
                    "app",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fcaudit.app",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ReplyMark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("mark", models.CharField(db_index=True, max_length=40)),
                (
                    "reply",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="marks", to="fcaudit.reply"
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="reply",
            index=models.Index(fields=["app", "conversation"], name="reply_by_conversation"),
        ),
        migrations.AddIndex(
            model_name="reply",
            index=models.Index(fields=["run", "id"], name="reply_by_run"),
        ),
        migrations.AddIndex(
            model_name="reply",
            index=models.Index(
                condition=models.Q(("claims__isnull", False)), fields=["words", "id"], name="reply_with_claims"
            ),
        ),
    ]
