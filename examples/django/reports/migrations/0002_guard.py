from django.db import migrations


class Migration(migrations.Migration):
    # A migration of its own, because Django makes the index at the end of the one before.
    dependencies = (("reports", "0001_projects"),)
    operations = (
        migrations.RunSQL(
            "SELECT trueup.enforce_limit('reports_project', 'workspace', 'projects', 'NOT archived')",
            reverse_sql="SELECT trueup.stop_enforcing_limit('reports_project', 'projects')",
        ),
    )
