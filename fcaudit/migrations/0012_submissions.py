from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fcaudit", "0011_alerts"),
    ]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("at", models.DateTimeField(db_index=True)),
                ("encrypted_answer", models.TextField(default="")),
                ("looks_left", models.PositiveIntegerField(default=1)),
            ],
        ),
    ]
