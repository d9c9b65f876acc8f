import json

import pytest
import stripe


async def ids(service, **params):
    return [each.id async for each in (await service.list_async(params)).auto_paging_iter()]


async def refusal(call):
    with pytest.raises(stripe.StripeError) as caught:
        await call
    assert caught.value.request_id.startswith("req_")
    return caught.value.http_status, caught.value.code


async def test_a_subscription_lives_and_ends_through_the_client(sb, api):
    product = await api.products.create_async({"name": "Pro"})
    price = await api.prices.create_async(
        {"product": product.id, "currency": "usd", "unit_amount": 900, "recurring": {"interval": "year"}}
    )
    assert await ids(api.prices, product=product.id) == [price.id]
    assert await ids(api.products) == [product.id, "prod_team"]
    customer = await api.customers.create_async({"email": "a@example.com", "metadata": {"workspace": "w1"}})
    assert (customer.email, customer.metadata.to_dict()) == ("a@example.com", {"workspace": "w1"})

    sub = await api.subscriptions.create_async(
        {"customer": customer.id, "items": [{"price": "price_team_monthly"}], "trial_period_days": 7}
    )
    assert sub.status == "trialing"
    first = sub["items"].data[0].id
    sub = await api.subscriptions.update_async(
        sub.id,
        {
            "items": [{"id": first, "quantity": 4}, {"price": price.id}],
            "trial_end": "now",
            "cancel_at_period_end": True,
            "pause_collection": {"behavior": "void"},
        },
    )
    assert [(item.price.id, item.quantity) for item in sub["items"].data] == [("price_team_monthly", 4), (price.id, 1)]
    assert (sub.status, sub.ended_at, sub.pause_collection.behavior) == ("active", None, "void")
    assert sub.created <= sub.canceled_at < sub.cancel_at == sub["items"].data[0].current_period_end

    sub = await api.subscriptions.update_async(
        sub.id, {"items": [{"id": first, "deleted": True}], "pause_collection": ""}
    )
    assert ([item.price.id for item in sub["items"].data], sub.pause_collection) == ([price.id], None)
    sub = await api.subscriptions.cancel_async(sub.id)
    assert (sub.status, sub.ended_at) == ("canceled", sub.canceled_at)
    assert await refusal(api.subscriptions.update_async(sub.id, {"cancel_at_period_end": True})) == (400, None)
    assert [event.type for event in sb.account.events if event.type.startswith("customer.")] == [
        "customer.created",
        *(f"customer.subscription.{what}" for what in ("created", "updated", "updated", "deleted")),
    ]


async def test_deleting_a_customer_cancels_its_subscriptions(sb, api):
    cus = sb.account.create_customer()
    sub = sb.account.create_subscription(cus)
    await api.customers.delete_async(cus)
    assert (await api.customers.retrieve_async(cus)).deleted is True
    assert await ids(api.subscriptions, customer=cus, status="canceled") == [sub]
    assert [event.type for event in sb.account.events[-2:]] == ["customer.subscription.deleted", "customer.deleted"]
    sb.faults.deleted_customer_is_unknown = True
    assert await refusal(api.subscriptions.list_async({"customer": cus})) == (400, "resource_missing")


async def test_an_unknown_customer(sb, api):
    assert await refusal(api.customers.retrieve_async("cus_none")) == (404, "resource_missing")
    assert await refusal(api.subscriptions.list_async({"customer": "cus_none"})) == (400, "resource_missing")
    sb.faults.unknown_customer_lists_empty = True
    assert await ids(api.subscriptions, customer="cus_none") == []


async def test_keys(sb, connect):
    cus = sb.account.create_customer()
    sub = sb.account.create_subscription(cus)
    restricted, other = connect(sb.restricted_key), connect(sb.other_account_key)
    assert await refusal(connect("sk_test_wrong").subscriptions.list_async()) == (401, None)
    assert await ids(restricted.subscriptions) == [sub]
    assert await refusal(restricted.accounts.retrieve_current_async()) == (403, None)
    assert await refusal(restricted.subscriptions.cancel_async(sub)) == (403, None)
    assert await ids(other.subscriptions) == []
    assert await refusal(other.customers.retrieve_async(cus)) == (404, "resource_missing")
    assert (await other.accounts.retrieve_current_async()).id != sb.account.id


async def test_subscription_filters(sb, api):
    cus = sb.account.create_customer()
    for status in ("active", "canceled", "incomplete_expired", "novel"):
        sb.account.create_subscription(cus, status=status, id=status)
    sb.account.create_subscription(cus, ["price_addon"], id="clocked", test_clock=True)
    assert await ids(api.subscriptions) == ["novel", "incomplete_expired", "active"]
    assert await ids(api.subscriptions, status="all") == ["novel", "incomplete_expired", "canceled", "active"]
    assert await ids(api.subscriptions, status="ended") == ["incomplete_expired", "canceled"]
    assert await ids(api.subscriptions, customer=cus, status="active") == ["clocked", "active"]
    assert await ids(api.subscriptions, customer=cus, price="price_addon") == ["clocked"]
    assert (await api.prices.retrieve_async("price_addon")).product == "prod_addon"


async def test_a_list_by_period_follows_renewals_and_the_clock(sb, api):
    account, now = sb.account, sb.account.now()
    for name, days in (("old", 10), ("renewed", 11), ("new", 0)):
        account.create_subscription(account.create_customer(), id=name, created=now - days * 86_400)
    lately = {"current_period_start": {"gte": now - 3600}}
    assert await ids(api.subscriptions, **lately) == ["new"]
    assert await ids(api.subscriptions, current_period_start={"lt": now - 3600}) == ["old", "renewed"]
    account.renew_subscription("renewed")
    assert await ids(api.subscriptions, **lately) == ["new", "renewed"]
    account.clock = lambda: now + 25 * 86_400
    assert await ids(api.subscriptions, **lately) == ["new", "old", "renewed"]


@pytest.mark.parametrize("scope", [{}, {"customer": "cus_A"}])
async def test_paging_follows_created_then_order_of_creation(sb, api, scope):
    sb.account.create_customer("cus_A")
    for name, created in zip("daebcf", (30, 10, 40, 20, 20, 50), strict=True):
        sb.account.create_subscription("cus_A", id=name, created=created)

    async def walk(**params):
        return "".join(await ids(api.subscriptions, limit=2, **scope, **params))

    assert await walk() == "fedcba"
    assert await walk(starting_after="c") == "ba"
    assert await walk(ending_before="b") == "cdef"
    assert await walk(created={"gte": 20, "lt": 50}) == "edcb"
    assert await walk(created={"gt": 20, "lte": 50}) == "fed"
    assert not (await api.subscriptions.list_async({"limit": 6, **scope})).has_more


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"limit": 101}, "parameter_invalid_integer"),
        ({"created": {"gt": "soon"}}, "parameter_invalid_integer"),
        ({"updated_since": 1}, "parameter_unknown"),
        ({"starting_after": "sub_none"}, "resource_missing"),
        ({"starting_after": "a", "ending_before": "b"}, None),
        ({"status": "paid"}, None),
    ],
)
async def test_bad_list_parameters(api, params, code):
    assert await refusal(api.subscriptions.list_async(params)) == (400, code)


async def test_items_continue_past_the_embedded_page(sb, api):
    prices = [f"price_{number}" for number in range(7)]
    sub = sb.account.create_subscription(sb.account.create_customer(), prices)
    sb.faults.items_page = 2
    embedded = (await api.subscriptions.retrieve_async(sub))["items"]
    assert (len(embedded.data), embedded.has_more) == (2, True)
    rest = await api.subscription_items.list_async(
        {"subscription": sub, "starting_after": embedded.data[-1].id, "limit": 2}
    )
    assert [item.price.id async for item in rest.auto_paging_iter()] == prices[2:]


async def test_events_keep_the_object_as_it_was(sb, api):
    sb.account.clock = lambda: 1_800_000_000
    sub = sb.account.create_subscription(sb.account.create_customer(), status="incomplete")
    sb.account.update_subscription(sub, status="active")
    sb.account.update_subscription(sub, status="active")
    sb.account.cancel_subscription(sub)
    _, created, updated, deleted = (event.id for event in sb.account.events)

    event = await api.events.retrieve_async(updated)
    assert (event.created, event.data.object.status) == (1_800_000_000, "active")
    assert event.data.previous_attributes.to_dict() == {"status": "incomplete"}
    assert await ids(api.events, type="customer.subscription.*") == [deleted, updated, created]
    assert await ids(api.events, types=["customer.subscription.created", "customer.deleted"]) == [created]
    assert await ids(api.events, ending_before=created, limit=1) == [updated, deleted]
    assert await refusal(api.events.list_async({"types": ["x"] * 21})) == (400, None)
    assert await refusal(api.events.list_async({"types": ["x"], "type": "y"})) == (400, None)


@pytest.mark.parametrize(("age", "listed"), [(4, 0), (5, 1), (30 * 86_400, 1), (30 * 86_400 + 1, 0)])
async def test_events_are_listed_after_the_delay_and_for_thirty_days(sb, api, age, listed):
    sb.faults.event_list_delay = 5
    sb.account.clock = lambda: 1_800_000_000
    sb.account.create_customer()
    sb.account.clock = lambda: 1_800_000_000 + age
    assert len(await ids(api.events)) == listed


async def test_quiet_changes_have_a_history_but_no_events(sb):
    with sb.account.quietly():
        cus = sb.account.create_customer()
        sub = sb.account.create_subscription(cus, quantity=3)
        sb.account.update_subscription(sub, prices=["price_other"], status="past_due")
    sb.account.keep_history = False
    assert sb.account.events == []
    sb.account.cancel_subscription(sub)
    assert len(sb.account.events) == 1
    assert [state for _, state in sb.account.history(cus)] == [
        (),
        ((sub, "active", (("price_team_monthly", 3),)),),
        ((sub, "past_due", (("price_other", 3),)),),
    ]


def differing_keys(ours, theirs, path=""):
    if isinstance(ours, list) and isinstance(theirs, list) and ours and theirs:
        return differing_keys(ours[0], theirs[0], path)
    if not (isinstance(ours, dict) and isinstance(theirs, dict) and theirs):
        return []
    found = [f"{path}.{key}" for key in ours.keys() ^ theirs.keys()]
    for key in ours.keys() & theirs.keys():
        found += differing_keys(ours[key], theirs[key], f"{path}.{key}")
    return found


async def test_objects_have_the_keys_of_stripes_samples(sb, api, samples):
    cus, gone = sb.account.create_customer(), sb.account.create_customer()
    sub = sb.account.create_subscription(cus)
    sb.account.update_subscription(sub, pause_collection=True)
    event = await api.events.retrieve_async(sb.account.events[0].id)
    ours = {
        "account": await api.accounts.retrieve_current_async(),
        "customer": await api.customers.retrieve_async(cus),
        "deleted_customer": await api.customers.delete_async(gone),
        "event": event,
        "price": await api.prices.retrieve_async("price_team_yearly"),
        "subscription": await api.subscriptions.retrieve_async(sub),
        "subscription_item": (await api.subscription_items.list_async({"subscription": sub})).data[0],
    }
    for name, value in ours.items():
        sample = json.loads((samples / "objects" / f"{name}.json").read_text())
        if name == "event":
            sample["data"]["object"] = None  # The sample is about another kind of object.
        assert differing_keys(value.to_dict(), sample, name) == []
