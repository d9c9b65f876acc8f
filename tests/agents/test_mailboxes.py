from agents.mailboxes import Mailboxes
from tables.work import WakeUp


def take_all(mailboxes):
    letters = mailboxes.take(True, 100) + mailboxes.take(False, 100)
    return [letter.wakeup.workspace_id for letter in letters]


def test_urgent_work_goes_first_then_links_then_those_nearest_to_lapsing():
    mailboxes = Mailboxes()
    for wakeup in (
        WakeUp("unpaid", "sweep", False),
        WakeUp("recent", "sweep", False, 200),
        WakeUp("promoted", "sweep", False, 300),
        WakeUp("old", "sweep", False, 100),
        WakeUp("linked", "link", False),
        WakeUp("promoted", "webhook", True, 300),
        WakeUp("promoted", "sweep", False, 300),
    ):
        mailboxes.post(wakeup)
    assert take_all(mailboxes) == ["promoted", "linked", "old", "recent", "unpaid"]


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
