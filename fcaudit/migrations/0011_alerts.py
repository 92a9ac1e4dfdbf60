import django.db.models.deletion
from django.db import migrations, models

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0010_regroup_names"),
    ]

    operations = [
        migrations.AlterField(
            model_name="delivery",
            name="report",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="fcaudit.report"
            ),
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=32)),
                ("created_at", models.DateTimeField()),
                ("count", models.PositiveIntegerField()),
                ("items", fcaudit.models.fields.JsonText(default=list)),
                ("path", models.TextField()),
                (
                    "app",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="fcaudit.app"),
                ),
            ],
        ),
        migrations.AddField(
            model_name="delivery",
            name="alert",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="fcaudit.alert"
            ),
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("kinds", fcaudit.models.fields.JsonText(default=list)),
                ("recipients", fcaudit.models.fields.JsonText(default=list)),
                ("encrypted_webhook_url", models.TextField(blank=True)),
                ("encrypted_slack_url", models.TextField(blank=True)),
                ("language", models.CharField(default="en", max_length=16)),
                ("pause_minutes", models.PositiveSmallIntegerField(default=5)),
                ("enabled", models.BooleanField(default=True)),
                (
                    "app",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="fcaudit.app"),
                ),
            ],
        ),
        migrations.AddField(
            model_name="alert",
            name="subscription",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="alerts",
                to="fcaudit.subscription",
            ),
        ),
        migrations.CreateModel(
            name="Watch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=32)),
                ("since", models.DateTimeField()),
                ("told", fcaudit.models.fields.JsonText(null=True)),
                ("told_at", models.DateTimeField(null=True)),
                ("gathered", models.PositiveIntegerField(default=0)),
                ("gathering_since", models.DateTimeField(null=True)),
                ("grew_at", models.DateTimeField(null=True)),
                ("revision", models.BigIntegerField(default=0)),
                (
                    "subscription",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="watches", to="fcaudit.subscription"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("subscription", "kind"), name="watch_once")],
            },
        ),
    ]
