from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0013_search_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="reportschedule",
            name="language",
            field=models.CharField(db_default="en", default="en", max_length=16),
        ),
    ]
