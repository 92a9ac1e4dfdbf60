from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0014_report_language"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="submission",
            name="looks_left",
        ),
    ]
