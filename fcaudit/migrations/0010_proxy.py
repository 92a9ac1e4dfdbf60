import django.db.models.deletion
from django.db import migrations, models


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
    ]
