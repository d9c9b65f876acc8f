-- Lookup keys in the catalogue, and a freshness that never ends.

ALTER TABLE trueup.config ALTER freshness DROP NOT NULL;

ALTER TABLE trueup.plans ADD COLUMN lookup_keys text[] NOT NULL DEFAULT '{}', ADD COLUMN ids text[] NOT NULL DEFAULT '{}';
ALTER TABLE trueup.addons ADD COLUMN lookup_keys text[] NOT NULL DEFAULT '{}', ADD COLUMN ids text[] NOT NULL DEFAULT '{}';
UPDATE trueup.plans SET ids = prices || products;
UPDATE trueup.addons SET ids = prices || products;

CREATE TABLE trueup.price_keys (
    price_id text NOT NULL,
    lookup_key text NOT NULL,
    seen_at timestamptz NOT NULL,
    is_new boolean NOT NULL DEFAULT true,
    PRIMARY KEY (price_id, lookup_key)
);
CREATE INDEX price_keys_that_are_new ON trueup.price_keys (price_id) WHERE is_new;
