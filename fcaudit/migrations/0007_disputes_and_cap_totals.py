from typing import Any

from django.db import migrations, models

import fcaudit.models.fields


def reopen_contradicted_calls(apps: Any, schema_editor: Any) -> None:
    """A write that succeeded after it was settled as not done was only flagged. It now goes back to the reviewers."""
    calls, events = apps.get_model("fcaudit", "Call").objects, apps.get_model("fcaudit", "Event").objects
    for call_id in calls.filter(flagged=True, status__in=["failed", "refused"]).values_list("pk", flat=True):
        for event in events.filter(call=call_id, kind="late_result"):
            if event.data and event.data["status"] == "succeeded":
                calls.filter(pk=call_id).update(disputed_at=event.at)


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
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("disputed_at__isnull", False)), fields=["app", "id"], name="call_disputed"
            ),
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(
                condition=models.Q(
                    models.Q(("released_at__isnull", True), ("running_total__isnull", True)),
                    models.Q(("released_at__isnull", False), ("running_total__isnull", False)),
                    _connector="OR",
                ),
                fields=["bucket", "succeeded_at", "amount"],
                name="spend_outside_totals",
            ),
        ),
        migrations.RemoveIndex(
            model_name="spend",
            name="spend_in_window",
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(
                condition=models.Q(("running_total__isnull", False)),
                fields=["bucket", "succeeded_at"],
                name="spend_in_totals",
            ),
        ),
        migrations.AddConstraint(
            model_name="spend",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ordinal__isnull", False)), fields=("bucket", "ordinal"), name="spend_in_order"
            ),
        ),
        migrations.RunPython(reopen_contradicted_calls, migrations.RunPython.noop),
    ]
