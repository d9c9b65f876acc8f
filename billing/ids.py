"""What counts as an id. Checked on the way in, so that one bad value cannot fail a batch in Postgres."""

import re
from typing import Annotated, TypeGuard

from pydantic import StringConstraints

_is_stripe_id = re.compile(r"[A-Za-z0-9_.@:-]{1,255}").fullmatch
# An application could once choose its customers' ids, so only what is plainly something else's is refused. Postgres is
# given this pattern too, for trueup.link_customer.
_OTHER_KINDS = "CUS|Cus|acct|sub|si|price|prod|plan|cs|pi|pm|in|ch|evt|sk|rk|rkcs|pk|whsec"
CUSTOMER_ID = rf"(?!(?:{_OTHER_KINDS})_|cus_$)\S{{1,255}}"
_is_customer_id = re.compile(CUSTOMER_ID).fullmatch
_is_made_by_stripe = re.compile(r"cus_[A-Za-z0-9_-]{1,251}").fullmatch
_is_storable = re.compile(r"[^\x00\ud800-\udfff]{1,255}").fullmatch

# For values that their owner may choose freely, as with the ids of older prices, products and customers.
Name = Annotated[str, StringConstraints(strict=True, pattern=r"^[^\x00]+$", max_length=255)]


def is_stripe_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _is_stripe_id(value) is not None


def is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _is_storable(value) is not None


def is_customer_id(value: str, *, may_be_chosen: bool) -> bool:
    return is_name(value) and (_is_customer_id if may_be_chosen else _is_made_by_stripe)(value) is not None
