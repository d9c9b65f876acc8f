-- name: lots
SELECT c.*, greatest(rest, 0) AS expired, greatest(-rest, 0) AS debt
FROM trueup.credits($1::text) AS c, LATERAL (SELECT amount - spent - taken_back - remaining) AS unaccounted (rest);

-- name: revocations
SELECT quota, key, revoked_at AS at, revoked_by AS actor, revoked_for AS reason FROM trueup.lots
WHERE workspace_id = $1 AND sign >= -1 AND revoked_at IS NOT NULL ORDER BY revoked_at DESC;

-- name: open_holds
SELECT quota, key, nullif(member, '') AS member, units, ends_at FROM trueup.holds
WHERE workspace_id = $1 AND ends_at > now() ORDER BY quota, ends_at, key;

-- name: members
SELECT name AS quota, m.* FROM trueup.quotas, trueup.member_usage($1::text, name) AS m ORDER BY name, used + held DESC, member;

-- name: accounts
SELECT (balance).*, overage_left, overage_cap, from_included, from_credits, overrun FROM trueup.accounts_of($1);
