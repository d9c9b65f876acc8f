"""Answers 402 wherever a limit or a quota refuses."""

from django.http import HttpRequest, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from reports.trueup import limit_reached


class PaymentRequired(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> JsonResponse | None:
        # If `reason` is `stale`, offer no upgrade: they may have paid.
        reached = limit_reached(error)
        return JsonResponse({"error": str(reached), **vars(reached)}, status=402) if reached else None
