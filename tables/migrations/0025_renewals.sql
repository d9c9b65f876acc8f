-- Two scans can be open at once, each under its timer's name. One that was under way begins again.
TRUNCATE trueup.scan, trueup.scan_ranges, trueup.scan_rows;
ALTER TABLE trueup.scan
    DROP COLUMN only_row,
    ADD COLUMN name text PRIMARY KEY,
    ADD COLUMN renewed_since bigint,
    ADD COLUMN downgrades bigint NOT NULL DEFAULT 0;
ALTER TABLE trueup.scan_ranges ADD COLUMN name text NOT NULL, ADD COLUMN renewed_since bigint;
ALTER TABLE trueup.scan_rows
    DROP CONSTRAINT scan_rows_pkey,
    ADD COLUMN name text,
    ADD PRIMARY KEY (customer_id, name, subscription_id);
INSERT INTO trueup.timers (name) VALUES ('renewals') ON CONFLICT DO NOTHING;

ALTER TABLE trueup.events ADD COLUMN past_due text, ADD COLUMN is_vague boolean NOT NULL DEFAULT false;
ALTER TABLE trueup.workspaces ADD COLUMN overtaken integer NOT NULL DEFAULT 0;

-- queue_coverable_by_age takes its place.
DROP INDEX trueup.queue_coverable;
UPDATE trueup.definitions SET names = names || '{listing_pays}';
