import os

from psycopg.conninfo import conninfo_to_dict

_connection = conninfo_to_dict(os.environ["DATABASE_URL"])

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _connection.pop("dbname"),
        "OPTIONS": _connection,
        # A request that fails then gives back what it consumed.
        "ATOMIC_REQUESTS": True,
    }
}
INSTALLED_APPS = ["reports"]
MIDDLEWARE = ["reports.billing.PaymentRequired"]
ROOT_URLCONF = "reports.views"
TEST_RUNNER = "reports.runner.Runner"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
SECRET_KEY = "this example signs nothing"
