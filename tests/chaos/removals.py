"""Takes one safeguard out of a run's own database, to show that the checker notices."""

import re

# The function, the text that is the safeguard, and what replaces it.
REMOVALS = {
    "token": (
        "trueup.finish_claims(jsonb, interval)",
        r"w\.fence IS DISTINCT FROM \(result ->> 'token'\)::uuid",
        "false",
    ),
    "revision": ("trueup.finish_claims(jsonb, interval)", r"ELSIF overtaken THEN", "ELSIF false THEN"),
    "guard": ("trueup.take_limit(text, text, boolean)", r"INSERT INTO trueup\.guards [^;]+;", ""),
    "key": ("trueup.consume(text, text, bigint, text)", r"amount := CASE WHEN FOUND [^;]+;", ""),
}


def without(safeguard, definition):
    function, pattern, replacement = REMOVALS[safeguard]
    weakened, found = re.subn(pattern, replacement, definition)
    if found != 1:
        raise LookupError(f"{function} has {found} matches of {pattern}, not one. Update REMOVALS in {__file__}.")
    return weakened


async def remove(sql, safeguard):
    definition = await sql.fetchval("SELECT pg_get_functiondef($1::text::regprocedure)", REMOVALS[safeguard][0])
    await sql.execute(without(safeguard, definition))
