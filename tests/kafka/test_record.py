"""The record is public: other clients write it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.mailboxes import Mailboxes
from streams.record import decode, encode
from tables.queue import Priority, WakeUp


@pytest.mark.parametrize(
    ("wakeup", "key", "value"),
    [
        (WakeUp("acme"), b"acme", b'{"cause":"webhook","paid_synced_at":null,"priority":10}'),
        (
            WakeUp("café 7", "sweep", Priority.PAID, 1700000000.5),
            b"caf\xc3\xa9 7",
            b'{"cause":"sweep","paid_synced_at":1700000000.5,"priority":30}',
        ),
    ],
)
def test_the_bytes_of_a_record(wakeup, key, value):
    assert encode(wakeup) == (key, value)
    assert decode(key, value) == wakeup


@pytest.mark.parametrize("key", [None, b"", b"\xff\xfe", b"a\x00b", b"x" * 256, b"\xed\xa0\x80"])
def test_a_key_that_postgres_could_not_store_names_no_workspace(key):
    assert decode(key, b"{}") is None


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"",
        b"\xff",
        b"null",
        b"[1]",
        b'{"added_later":1}',
        b'{"cause":{"a":1},"paid_synced_at":"yesterday"}',
        b'{"paid_synced_at":true}',
        b'{"priority":[20]}',
        b'{"priority":15}',
        b'{"paid_synced_at":1e999}',
        pytest.param(b"[" * 100_000, id="deep"),
        pytest.param(b'{"cause":"' + b"x" * 100_000 + b'"}', id="long cause"),
    ],
)
def test_a_value_that_says_nothing_usable_still_wakes_the_workspace(value):
    assert decode(b"acme", value) == WakeUp("acme")


@given(st.lists(st.tuples(st.binary(max_size=3), st.binary())))
def test_any_bytes_can_be_queued(records):
    mailboxes = Mailboxes()
    wakeups = [wakeup for key, value in records if (wakeup := decode(key, value))]
    for wakeup in wakeups:
        mailboxes.post(wakeup)
    assert sum(len(mailboxes.take(lane, len(records))) for lane in mailboxes.lanes()) == len(
        {wakeup.workspace_id for wakeup in wakeups}
    )
