"""Events."""

import math
from fnmatch import fnmatchcase

from trueup.sandbox import render, render_events
from trueup.sandbox.api.call import Call, endpoint
from trueup.sandbox.errors import ApiError
from trueup.sandbox.params import PAGING
from trueup.sandbox.records import DAY, Event
from trueup.sandbox.render import Json

MAX_EVENT_TYPES = 20
EVENT_RETENTION = 30 * DAY


@endpoint("GET /v1/events/{id}")
def get_event(call: Call) -> Json:
    return render_events.event(call.account.event_store.get(call.id), call.account.livemode, call.faults.items_page)


@endpoint("GET /v1/events", f"{PAGING} type types[]")
def list_events(call: Call) -> Json:
    account, params = call.account, call.params
    pattern, types = params.get("type"), params.array("types")
    if pattern and types:
        raise ApiError(400, "You may only specify one of these parameters: type, types.", param="type")
    if len(types) > MAX_EVENT_TYPES:
        raise ApiError(400, f"You may specify at most {MAX_EVENT_TYPES} types.", param="types")

    def wanted(event: Event) -> bool:
        return fnmatchcase(event.type, pattern) if pattern else not types or event.type in types

    window = params.window(account.event_store)
    window.since = max(window.since, account.now() - EVENT_RETENTION)
    if delay := call.faults.event_list_delay:
        window.until = min(window.until, math.floor(account.clock() - delay))
    found, has_more = window.page(account.event_store.ordered(), wanted)
    data = [render_events.event(each, account.livemode, call.faults.items_page) for each in found]
    return render.listing("/v1/events", data, has_more)
