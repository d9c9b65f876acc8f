-- name: feed_range
SELECT pruned_id, newest_id FROM trueup.feed_head;

-- name: save_topic
SELECT trueup.hold_timer('topic', $1), trueup.save_timer('topic', $1, $2);

-- name: changes
SELECT *, trueup.what_happened(old, new) FROM trueup.changes($1, $2);
