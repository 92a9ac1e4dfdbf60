from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0015_secret_looks"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="traceparent",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="tracestate",
            field=models.TextField(null=True),
        ),
    ]
