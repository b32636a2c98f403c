from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("name", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("data", models.TextField()),
                ("refreshed_at", models.DateTimeField()),
            ],
        ),
    ]
