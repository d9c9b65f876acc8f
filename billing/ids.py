"""What counts as an id. Checked on the way in, so that one bad value cannot fail a batch in Postgres."""

import re
from typing import Annotated, TypeGuard

from pydantic import StringConstraints

_STRIPE_ID = r"[A-Za-z0-9_.@:-]{1,255}"
_is_stripe_id = re.compile(_STRIPE_ID).fullmatch
# Postgres is given this pattern too, for trueup.link_customer.
CUSTOMER_ID = r"cus_[A-Za-z0-9_-]{1,251}"
_is_customer_id = re.compile(CUSTOMER_ID).fullmatch
_is_storable = re.compile(r"[^\x00\ud800-\udfff]{1,255}").fullmatch

# For values that their owner may choose freely, as with the ids of older prices and products.
Name = Annotated[str, StringConstraints(strict=True, pattern=r"^[^\x00]+$", max_length=255)]
StripeId = Annotated[str, StringConstraints(strict=True, pattern=f"^{_STRIPE_ID}$")]


def is_stripe_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _is_stripe_id(value) is not None


def is_customer_id(value: str) -> bool:
    return _is_customer_id(value) is not None


def is_workspace_id(value: str) -> bool:
    return _is_storable(value) is not None
