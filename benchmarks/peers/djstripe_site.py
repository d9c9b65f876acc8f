"""The smallest Django site with dj-stripe. It runs in the peer's own environment; as a script, it sets the site up."""

# mypy: disable-error-code="import-not-found, import-untyped"

import os
from urllib.parse import urlsplit

import stripe
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application

stripe.api_base = os.environ["STRIPE_API_BASE"]
stripe.enable_telemetry = False

_database = urlsplit(os.environ["DATABASE_URL"])
settings.configure(
    SECRET_KEY=os.urandom(16).hex(),
    ALLOWED_HOSTS=["127.0.0.1"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "djstripe"],
    ROOT_URLCONF="djstripe.urls",
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": _database.hostname,
            "PORT": _database.port,
            "NAME": _database.path.removeprefix("/"),
            "USER": _database.username,
            "PASSWORD": _database.password,
            "CONN_MAX_AGE": None,
        }
    },
    LOGGING={
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"stderr": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["stderr"], "level": "ERROR"},
    },
    STRIPE_LIVE_MODE=False,
    STRIPE_TEST_SECRET_KEY=os.environ["STRIPE_API_KEY"],
    DJSTRIPE_FOREIGN_KEY_TO_FIELD="id",
)
application = get_wsgi_application()

# The sandbox refuses to expand what it does not model, such as a price's tiers. That only spares dj-stripe work.
apps.get_model("djstripe", "Price").expand_fields = ["product"]
apps.get_model("djstripe", "Customer").expand_fields = []

if __name__ == "__main__":
    from djstripe.models import Account, Price, WebhookEndpoint

    call_command("migrate", verbosity=0)
    WebhookEndpoint.objects.create(
        id="we_benchmark",
        livemode=False,
        enabled_events=["*"],
        status="enabled",
        secret=os.environ["STRIPE_WEBHOOK_SECRET"],
        djstripe_uuid=os.environ["ENDPOINT_UUID"],
        djstripe_owner_account=Account.get_or_retrieve_for_api_key(os.environ["STRIPE_API_KEY"]),
    )
    # Else the first concurrent webhooks would race to create the price that they share.
    for price in Price.api_list():
        Price.sync_from_stripe_data(price)
