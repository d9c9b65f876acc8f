-- name: write_feed
SELECT trueup.write_feed($1);

-- name: changes
SELECT * FROM trueup.changes($1, $2);

-- name: feed_range
SELECT pruned_id, newest_id FROM trueup.feed_head;

-- name: topic_batch
SELECT * FROM trueup.topic_batch($1, $2, $3, $4);

-- name: save_topic
SELECT trueup.hold_timer('topic', $1), trueup.save_timer('topic', $1, $2);
