from agents.mailboxes import Mailboxes
from tables.queue import Priority, WakeUp


def take_all(mailboxes):
    return [wakeup.workspace_id for lane in mailboxes.lanes() for wakeup in mailboxes.take(lane, 100)]


def test_urgent_work_goes_first_then_links_then_events_then_those_nearest_to_lapsing():
    mailboxes = Mailboxes()
    for wakeup in (
        WakeUp("unpaid", "sweep", Priority.UNPAID),
        WakeUp("recent", "sweep", Priority.PAID, 200),
        WakeUp("promoted", "sweep", Priority.PAID, 300),
        WakeUp("old", "sweep", Priority.PAID, 100),
        WakeUp("renewed", "webhook", Priority.EVENT, 50),
        WakeUp("linked", "link", Priority.LINK),
        WakeUp("promoted", "webhook", Priority.URGENT, 300),
        WakeUp("promoted", "sweep", Priority.PAID, 300),
    ):
        mailboxes.post(wakeup)
    assert take_all(mailboxes) == ["promoted", "linked", "renewed", "old", "recent", "unpaid"]


def test_wake_ups_during_a_run_cause_one_more_after_it():
    mailboxes = Mailboxes()
    mailboxes.post(WakeUp("w"))
    assert take_all(mailboxes) == ["w"]
    for workspace in ("w", "w", "other"):
        mailboxes.post(WakeUp(workspace))
    assert take_all(mailboxes) == ["other"]
    mailboxes.done(WakeUp("w"))
    assert take_all(mailboxes) == ["w"]
    mailboxes.done(WakeUp("w"))
    assert take_all(mailboxes) == []


def test_past_its_capacity_it_leaves_work_to_the_timer():
    mailboxes = Mailboxes(capacity=2)
    for workspace in "abc":
        mailboxes.post(WakeUp(workspace))
    assert take_all(mailboxes) == ["a", "b"]
