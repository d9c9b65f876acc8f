"""Invoices, Checkout and the portal as Stripe's JSON objects."""

from trueup.sandbox.records import TEST_CLOCK, CheckoutSession, Invoice, Item, Line, PortalConfiguration, PortalSession
from trueup.sandbox.render import Json, listing, nulls, price

EMBEDDED_LINES = 10


def invoice_line(owner: Invoice, place: int, livemode: bool) -> Json:
    line: Line = owner.lines[place]
    sold = line.item.price
    source = {
        "invoice_item": None,
        "proration": line.is_proration,
        "proration_details": {"credited_items": None},
        "subscription": owner.subscription,
        "subscription_item": f"si_{owner.subscription.removeprefix('sub_')}_{line.item.number}",
    }
    return {
        "id": f"il_{owner.id.removeprefix('in_')}_{place}",
        "object": "line_item",
        "amount": line.amount,
        "currency": owner.currency,
        "description": line.description,
        "discountable": not line.is_proration,
        "invoice": owner.id,
        "livemode": livemode,
        "metadata": dict(owner.subscription_metadata),
        "parent": {
            "invoice_item_details": None,
            "subscription_item_details": source,
            "type": "subscription_item_details",
        },
        "period": {"start": line.start, "end": line.end},
        "pricing": {
            "price_details": {"price": sold.id, "product": sold.product},
            "type": "price_details",
            "unit_amount_decimal": str(sold.unit_amount),
        },
        "quantity": line.item.quantity,
        "quantity_decimal": str(line.item.quantity),
        "subscription": owner.subscription,
        "subtotal": line.amount,
        **{name: [] for name in ("discount_amounts", "discounts", "pretax_credit_amounts", "taxes")},
    }


def invoice(record: Invoice, livemode: bool) -> Json:
    lines = [invoice_line(record, place, livemode) for place in range(min(len(record.lines), EMBEDDED_LINES))]
    paid, is_final = record.amount_due if record.status == "paid" else 0, record.status != "draft"
    closings = {"paid": "paid_at", "void": "voided_at", "uncollectible": "marked_uncollectible_at"}
    return {
        "id": record.id,
        "object": "invoice",
        "account_country": "US",
        "account_name": "Sandbox",
        "amount_due": record.amount_due,
        "amount_paid": paid,
        "amount_remaining": record.amount_due - paid,
        "attempt_count": record.attempts,
        "attempted": bool(record.attempts) or record.status == "paid",
        "auto_advance": record.status == "open",
        "automatic_tax": {"enabled": False, **nulls("disabled_reason liability provider status")},
        "billing_reason": record.reason,
        "collection_method": "charge_automatically",
        "currency": record.currency,
        "customer": record.customer,
        "customer_email": record.profile.email,
        "customer_name": record.profile.name,
        "customer_phone": record.profile.phone,
        "customer_tax_exempt": "none",
        "effective_at": record.created if is_final else None,
        "ending_balance": min(record.total + record.starting_balance, 0) if is_final else None,
        "issuer": {"type": "self"},
        "lines": listing(f"/v1/invoices/{record.id}/lines", lines, len(record.lines) > EMBEDDED_LINES),
        "livemode": livemode,
        "metadata": {},
        "number": record.id[-8:].upper() if is_final else None,
        "parent": {
            "quote_details": None,
            "subscription_details": {
                "metadata": dict(record.subscription_metadata),
                "subscription": record.subscription,
            },
            "type": "subscription_details",
        },
        "payment_settings": nulls("default_mandate payment_method_options payment_method_types"),
        "starting_balance": record.starting_balance,
        "status": record.status,
        "status_transitions": {
            "finalized_at": record.created if is_final else None,
            **{name: record.closed_at if status == record.status else None for status, name in closings.items()},
        },
        "test_clock": TEST_CLOCK if record.profile.test_clock else None,
        **dict.fromkeys(("created", "period_start", "period_end", "webhooks_delivered_at"), record.created),
        **dict.fromkeys(("subtotal", "subtotal_excluding_tax", "total", "total_excluding_tax"), record.total),
        **dict.fromkeys(("amount_overpaid", "amount_shipping"), 0),
        **dict.fromkeys(("post_payment_credit_notes_amount", "pre_payment_credit_notes_amount"), 0),
        **{name: [] for name in ("customer_tax_ids", "default_tax_rates", "discounts", "total_discount_amounts")},
        **{name: [] for name in ("total_pretax_credit_amounts", "total_taxes")},
        **nulls(
            """account_tax_ids application automatically_finalizes_at custom_fields customer_account customer_address
            customer_shipping default_payment_method default_source description due_date footer from_invoice
            hosted_invoice_url invoice_pdf last_finalization_error latest_revision next_payment_attempt on_behalf_of
            receipt_number rendering shipping_cost shipping_details statement_descriptor"""
        ),
    }


def line_item(owner: CheckoutSession, item: Item, product_name: str, livemode: bool) -> Json:
    amount = item.price.unit_amount * item.quantity if owner.amount else 0
    least, most = item.adjustable or (None, None)
    return {
        "id": f"li_{owner.id.rpartition('_')[2]}_{item.number}",
        "object": "item",
        "adjustable_quantity": item.adjustable and {"enabled": True, "minimum": least, "maximum": most},
        "amount_discount": 0,
        "amount_subtotal": amount,
        "amount_tax": 0,
        "amount_total": amount,
        "currency": item.price.currency,
        "description": product_name,
        "metadata": {},
        "price": price(item.price, livemode),
        "quantity": item.quantity,
    }


def checkout_session(record: CheckoutSession, livemode: bool) -> Json:
    buyer = record.buyer
    is_free = not record.amount and not record.terms.payment_method
    return {
        "id": record.id,
        "object": "checkout.session",
        "allow_promotion_codes": record.allow_promotion_codes,
        "amount_subtotal": record.amount,
        "amount_total": record.amount,
        "automatic_tax": {"enabled": False, **nulls("liability provider status")},
        "cancel_url": record.cancel_url,
        "client_reference_id": record.client_reference_id,
        "created": record.created,
        "currency": record.terms.items[0].price.currency,
        "custom_fields": [],
        "custom_text": nulls("after_submit shipping_address submit terms_of_service_acceptance"),
        "customer": record.customer,
        "customer_details": buyer
        and {
            "email": buyer.email,
            "name": buyer.name,
            "tax_exempt": "none",
            "tax_ids": [],
            **nulls("address business_name individual_name phone"),
        },
        "customer_email": record.customer_email,
        "discounts": [],
        "expires_at": record.expires_at,
        "invoice": record.invoice,
        "livemode": livemode,
        "metadata": dict(record.metadata),
        "mode": "subscription",
        "payment_method_collection": record.card_collection,
        "payment_method_types": ["card"],
        "payment_status": "unpaid" if record.status != "complete" else "no_payment_required" if is_free else "paid",
        "phone_number_collection": {"enabled": False},
        "shipping_options": [],
        "status": record.status,
        "subscription": record.subscription,
        "success_url": record.success_url,
        "total_details": {"amount_discount": 0, "amount_shipping": 0, "amount_tax": 0},
        "ui_mode": "hosted_page",
        "url": record.url if record.status == "open" else None,
        **nulls(
            """adaptive_pricing after_expiration billing_address_collection client_secret collected_information consent
            consent_collection currency_conversion customer_account customer_creation integration_identifier
            invoice_creation locale managed_payments origin_context payment_intent payment_link
            payment_method_configuration_details payment_method_options permissions recovered_from
            saved_payment_method_options setup_intent shipping_address_collection shipping_cost submit_type
            wallet_options"""
        ),
    }


def portal_configuration(record: PortalConfiguration, livemode: bool) -> Json:
    products: dict[str, list[str]] = {}
    for each in record.prices or ():
        products.setdefault(each.product, []).append(each.id)
    return {
        "id": record.id,
        "object": "billing_portal.configuration",
        "active": record.active,
        "application": None,
        "business_profile": {"headline": record.headline, **nulls("privacy_policy_url terms_of_service_url")},
        "created": record.created,
        "default_return_url": record.return_url,
        "features": {
            "customer_update": {"allowed_updates": [], "enabled": False},
            "invoice_history": {"enabled": record.shows_invoices},
            "payment_method_update": {"enabled": record.updates_card, "payment_method_configuration": None},
            "subscription_cancel": {
                "cancellation_reason": {"enabled": record.asks_why, "options": record.reasons},
                "enabled": record.cancels,
                "mode": record.cancel_mode,
                "proration_behavior": record.cancel_proration,
            },
            "subscription_update": {
                "default_allowed_updates": record.allowed_updates,
                "enabled": record.updates,
                "products": [{"product": product, "prices": prices} for product, prices in products.items()],
                "proration_behavior": record.update_proration,
                "schedule_at_period_end": {"conditions": []},
                "trial_update_behavior": record.trial_update,
            },
        },
        "is_default": record.is_default,
        "livemode": livemode,
        "login_page": {"enabled": False, "url": None},
        "metadata": dict(record.metadata),
        "name": record.name,
        "updated": record.created,
    }


def portal_session(record: PortalSession, livemode: bool) -> Json:
    afterwards = {
        "hosted_confirmation": None,
        "redirect": record.redirect_url and {"return_url": record.redirect_url},
        "type": "redirect" if record.redirect_url else "portal_homepage",
    }
    about = {record.flow: {"subscription": record.subscription}} if record.flow and record.subscription else {}
    return {
        "id": record.id,
        "object": "billing_portal.session",
        "configuration": record.configuration,
        "created": record.created,
        "customer": record.customer,
        "flow": record.flow and {"after_completion": afterwards, "type": record.flow, **about},
        "livemode": livemode,
        "return_url": record.return_url,
        "url": record.url,
        **nulls("customer_account locale on_behalf_of"),
    }
