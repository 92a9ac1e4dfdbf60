from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0032_reply_held"),
    ]

    operations = [
        migrations.RemoveConstraint(model_name="spend", name="spend_once"),
        migrations.AddIndex(model_name="spend", index=models.Index(fields=["call"], name="spend_of_call")),
    ]
