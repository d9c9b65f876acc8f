"""Takes one safeguard out of a run's own database, to show that the checker notices."""

import re

# Each is some edits: a function, the text that is the safeguard, and what replaces it.
REMOVALS = {
    "token": [("finish_claims", r"w\.fence IS DISTINCT FROM \(result ->> 'token'\)::uuid", "false")],
    # The second edit only spares the run an hour's wait for the sales whose events are wiped out.
    "revision": [
        ("finish_claims", r"overtaken := w\.revision[^;]+;", "overtaken := false;"),
        ("in_hand_until", r"01:00:00", "00:00:02"),
    ],
    "guard": [("take_limit", r"INSERT INTO trueup\.guards [^;]+;", "")],
    "key": [("recall", r"wanted IS NOT NULL", "false")],
    "tally": [("take_back", r"trueup\.left_in\(lot\) \+ more", "trueup.left_in(lot)")],
    "sale": [
        ("key_of", r"line\.price_id|\(line\)\.price_id", "line.price_id || repeat('+', sign(line.returned)::int)")
    ],
    "lot": [("with_lots_changed", r"lot\.amount > 0 AND NOT lot\.is_waiting", "false")],
    "alias": [("follow_aliases", r"WHERE id <> u\.object_id", "WHERE false")],
    "identifier": [("claim_batches", r"c\.fence, c\.identifier,", "c.fence, gen_random_uuid()::text,")],
    "correction": [("topic_batch", r"id IS DISTINCT FROM value::bigint", "false")],
    "ends": [("look_at", r"least\(changes_at,", "least(NULL,")],
}

_SAME = r"listed\.subscriptions IS NOT DISTINCT FROM stored\.subscriptions"
_LOWER = r"greatest\(w\.revision, waiting\.revision\)"
_COMPLETED = "SET compared_to = '',"
# The conditions under which a listing, or an overtaken read, counts. Chance seldom meets them, so test_races.py does.
CONDITIONS = {
    "began later": [("compare_step", r" AND w\.synced_at < s\.started_at", "")],
    "older claim": [("compare_step", r"w\.claimed_at < s\.started_at", "false")],
    "read since the link": [("last_sync", r"w\.subscriptions IS NOT NULL", "true")],
    "none absent": [
        ("compare_step", _SAME, "coalesce(stored.subscriptions, '{}') @> coalesce(listed.subscriptions, '{}')")
    ],
    "listing agrees": [("compare_step", _SAME, "(listed.subscriptions IS NULL) = (stored.subscriptions IS NULL)")],
    "overtaken read leaves it due": [("finish_claims", r"IF NOT overtaken THEN", "IF true THEN")],
    "older claim refused anew": [("compare_step", r", overtaken = 0", "")],
    "dated at its start": [("compare_scan", _COMPLETED, f"{_COMPLETED} started_at = now(),")],
    "revision at its start": [("compare_scan", _COMPLETED, f"{_COMPLETED} revision = DEFAULT,")],
    "complete": [("open_scan", r"END IF;", "ELSE DELETE FROM trueup.scan_ranges; END IF;")],
    "unclaimed": [("compare_step", r" AND w\.fence IS NULL", "")],
    "row's revision lower": [("compare_step", _LOWER, "coalesce(waiting.revision, 0)")],
    "inbox's revisions lower": [
        ("compare_step", _LOWER, "w.revision"),
        ("stand_in", r" AND revision < s\.revision", ""),
    ],
    "period alone": [("compare_step", r" AND listed\.dates_agree IS NOT FALSE", "")],
    "own read otherwise": [("compare_step", r"PERFORM trueup\.mark_due\(to_read[^;]+;", "")],
    "failure announced": [("with_failures", r"AND past_due = each ->> 'id'", "")],
    "announced since the last sync": [("with_failures", r" AND received_at > w\.synced_at", "")],
    "newest listing": [("compare_step", r" AND is_newest", "")],
    "unwritten failure differs": [("compare_step", r"with_failures IS NULL OR is_held", "true")],
    "claimed failure differs": [("compare_step", r"THEN is_covered AND", "THEN has_older_claim OR is_covered AND")],
    "synced since the line": [("compare_step", r">= to_timestamp\(s\.renewed_since\)", ">= to_timestamp(0)")],
    "new ones unfiltered": [("open_scan", r"WHEN cut <= line", "WHEN true")],
    "new ones first": [("save_scan_page", r"AND renewed_since IS NULL", "AND false")],
    "renewals confirm nobody": [("compare_scan", r"timer = 'scan' AND s\.own_account", "s.own_account")],
}

_DEFINITION = "SELECT pg_get_functiondef(CASE WHEN $1 ~ '[(]' THEN to_regprocedure($1)::oid ELSE to_regproc($1) END)"


def without(edit, definition):
    name, pattern, replacement = edit
    weakened, found = re.subn(pattern, replacement, definition)
    if found != 1:
        raise LookupError(f"trueup.{name} has {found} matches of {pattern}, not one. Update {__file__}.")
    return weakened


async def remove(sql, edits):
    for edit in edits:
        await sql.execute(without(edit, await sql.fetchval(_DEFINITION, f"trueup.{edit[0]}")))
