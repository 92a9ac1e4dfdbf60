from django.db import migrations

import fcaudit.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0031_kept_words"),
    ]

    operations = [
        migrations.AddField(
            model_name="reply",
            name="held",
            field=fcaudit.models.fields.JsonText(null=True),
        ),
    ]
