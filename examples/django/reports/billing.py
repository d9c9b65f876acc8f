"""All that the application needs of trueup."""

import json

from django.db import connection
from django.http import HttpRequest, JsonResponse
from django.utils.deprecation import MiddlewareMixin


def consume(workspace: str, quota: str, key: str | None = None) -> dict[str, object]:
    """Counts one unit in the request's transaction, and returns the quota's usage."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM trueup.consume(%s::text, %s, key => %s)", [workspace, quota, key])
        return dict(zip((column.name for column in cursor.description), cursor.fetchone(), strict=True))


class PaymentRequired(MiddlewareMixin):
    """Answers 402 wherever a limit or a quota refuses. If `reason` is `stale`, offer no upgrade: they may have paid."""

    def process_exception(self, request: HttpRequest, error: Exception) -> JsonResponse | None:
        if getattr(error.__cause__, "sqlstate", None) != "TU001":
            return None
        refusal = error.__cause__.diag
        return JsonResponse({"error": refusal.message_primary, **json.loads(refusal.message_detail)}, status=402)
