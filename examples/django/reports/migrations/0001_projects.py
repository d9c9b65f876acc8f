from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="Project",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workspace", models.CharField(db_index=True, max_length=100)),
                ("name", models.TextField()),
                ("archived", models.BooleanField(default=False)),
            ],
        ),
    )
