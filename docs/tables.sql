-- Today's tables, which the migrations add up to. Never run it. Only what docs/sql.md names is public.
-- `make generate` renews all but the comments and the order, which are written here.


-- The catalogue -------------------------------------------------------------------------------------------------------

-- The installation's one row.
CREATE TABLE trueup.config (
    only_row boolean NOT NULL DEFAULT true,
    installed_at timestamptz NOT NULL DEFAULT now(),
    livemode boolean, -- NULL until a process has started with a key
    base_plan text, -- The first plan. NULL until there is a catalogue
    freshness interval DEFAULT '72:00:00', -- NULL is never
    ignored text[] NOT NULL DEFAULT '{}', -- Prices, products and lookup keys that are in no plan on purpose
    catalogue_version integer NOT NULL DEFAULT 0, -- Rises with each catalogue that may give some subscription another plan or add-on
    catalogues_stored integer NOT NULL DEFAULT 0, -- Rises with every catalogue
    CONSTRAINT config_has_one_row CHECK (only_row),
    PRIMARY KEY (only_row)
);

-- The catalogue's plans, from rank 0 up. Values are stored as billing/catalogue.py describes them.
CREATE TABLE trueup.plans (
    name text NOT NULL,
    rank integer NOT NULL,
    prices text[] NOT NULL,
    products text[] NOT NULL,
    statuses text[] NOT NULL,
    limits jsonb NOT NULL,
    per_seat jsonb NOT NULL, -- What each seat adds to a limit
    quotas jsonb NOT NULL DEFAULT '{}',
    features jsonb NOT NULL DEFAULT '{}',
    states jsonb NOT NULL DEFAULT '{}', -- The catalogue's `when`
    trial interval,
    grace interval,
    lookup_keys text[] NOT NULL DEFAULT '{}',
    ids text[] NOT NULL DEFAULT '{}', -- Its prices, products and lookup keys together
    PRIMARY KEY (name)
);

-- The catalogue's add-ons.
CREATE TABLE trueup.addons (
    name text NOT NULL,
    rank integer NOT NULL,
    prices text[] NOT NULL,
    products text[] NOT NULL,
    plans text[] NOT NULL,
    limits jsonb NOT NULL,
    quotas jsonb NOT NULL,
    features jsonb NOT NULL,
    lookup_keys text[] NOT NULL DEFAULT '{}',
    ids text[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (name)
);

-- Each lookup key that a price has been seen with. Stripe forgets a key when it is moved to another price.
CREATE TABLE trueup.price_keys (
    price_id text NOT NULL,
    lookup_key text NOT NULL,
    seen_at timestamptz NOT NULL, -- When the price last came to have this key
    is_new boolean NOT NULL DEFAULT true, -- Until the stored rows have been marked to be worked out again with it
    PRIMARY KEY (price_id, lookup_key)
);
CREATE INDEX price_keys_that_are_new ON trueup.price_keys (price_id) WHERE is_new;

-- The catalogue's [purchases].
CREATE TABLE trueup.purchases (
    name text NOT NULL,
    rank integer NOT NULL,
    prices text[] NOT NULL,
    products text[] NOT NULL,
    lookup_keys text[] NOT NULL,
    credits jsonb NOT NULL,
    plan text,
    seats bigint,
    lasts bigint, -- In seconds
    since bigint, -- As a Unix time
    PRIMARY KEY (name)
);

-- When each purchase first entered the catalogue. It outlasts the purchase.
CREATE TABLE trueup.purchase_dates (
    name text NOT NULL,
    entered_at timestamptz NOT NULL,
    PRIMARY KEY (name)
);

-- The catalogue's [quotas].
CREATE TABLE trueup.quotas (
    name text NOT NULL,
    resets text NOT NULL,
    warn_at integer[] NOT NULL,
    warn_below bigint,
    PRIMARY KEY (name)
);


-- Workspaces ----------------------------------------------------------------------------------------------------------

-- A workspace's link, Stripe's last word, the plan derived from that, and any unfinished sync.
CREATE TABLE trueup.workspaces (
    workspace_id text NOT NULL,
    customer_id text,
    subscriptions jsonb, -- What Stripe last said, ended ones last. NULL until the first read, also after an import
    synced_at timestamptz, -- When the last read that was written began. trueup.last_sync adds what listings have confirmed
    request_id text,
    plan text, -- Derived from subscriptions, with seats, subscription_id, status, reason and addons. NULL unless it pays
    seats bigint,
    subscription_id text,
    status text,
    reason text NOT NULL DEFAULT 'unlinked',
    revision bigint NOT NULL DEFAULT 0, -- Rises when a sync is wanted. 0 if it was never linked
    synced_revision bigint NOT NULL DEFAULT 0,
    due_at timestamptz, -- Set from when a sync is wanted until one is written, through claims and retries
    cause text,
    event_id text,
    pending_since timestamptz,
    paced_until timestamptz, -- Spaces out the reads of one busy workspace
    fence uuid, -- The token of the open claim
    lease_until timestamptz,
    claimed_at timestamptz,
    claimed_revision bigint,
    failures integer NOT NULL DEFAULT 0, -- In a row. The last error outlives them
    failed_at timestamptz,
    error_kind text,
    error text,
    error_request_id text,
    dates jsonb, -- By subscription: its anchor, its trial's end and its periods
    addons jsonb,
    imported_at timestamptz, -- Set while it has the plan that it had before its import, which is no upgrade
    catalogue_version integer DEFAULT trueup.catalogue_version(), -- The one that plan was derived under. NULL if no catalogue could change it
    overtaken integer NOT NULL DEFAULT 0, -- Reads that events have voided since it became due. The third is written
    CONSTRAINT a_claim_has_a_lease CHECK ((fence IS NULL) = (lease_until IS NULL)),
    CONSTRAINT a_customer_has_one_workspace UNIQUE (customer_id),
    CONSTRAINT a_paid_plan_can_lapse CHECK (plan IS NULL OR synced_at IS NOT NULL),
    CONSTRAINT due_work_has_a_cause CHECK ((due_at IS NULL) = (cause IS NULL)),
    CONSTRAINT only_a_linked_workspace_is_synced CHECK (customer_id IS NOT NULL OR num_nonnulls(subscriptions, synced_at, due_at) = 0),
    CONSTRAINT only_due_work_is_claimed_or_failing CHECK (due_at IS NOT NULL OR fence IS NULL AND failures = 0),
    PRIMARY KEY (workspace_id)
);
CREATE INDEX workspaces_by_catalogue ON trueup.workspaces (catalogue_version) WHERE catalogue_version IS NOT NULL;
CREATE INDEX workspaces_failing ON trueup.workspaces (failures) WHERE failures > 0;
CREATE INDEX workspaces_idle ON trueup.workspaces ((plan IS NULL), synced_at) WHERE due_at IS NULL AND customer_id IS NOT NULL;
CREATE INDEX workspaces_imported ON trueup.workspaces (synced_at) WHERE plan IS NOT NULL AND subscriptions IS NULL;
CREATE INDEX workspaces_in_grace_or_trial ON trueup.workspaces (reason) WHERE reason = 'grace'::text OR status = 'trialing'::text;
CREATE INDEX workspaces_paid ON trueup.workspaces (synced_at) WHERE plan IS NOT NULL;
CREATE INDEX workspaces_unknown_price ON trueup.workspaces (workspace_id) WHERE reason = 'unknown_price'::text;

-- Grants, purchased plans, trials and overrides. A trial stays after its end, so that it is had only once.
CREATE TABLE trueup.grants (
    workspace_id text NOT NULL,
    plan text NOT NULL,
    is_trial boolean NOT NULL,
    seats bigint,
    until timestamptz,
    reason text NOT NULL,
    role name NOT NULL DEFAULT SESSION_USER,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    is_override boolean NOT NULL DEFAULT false,
    layer bigint NOT NULL DEFAULT 0, -- In the order of making. A trial's is 0
    sale text, -- For a purchased plan: the sale's id and its price's
    CONSTRAINT a_trial_ends CHECK (until IS NOT NULL OR NOT is_trial),
    PRIMARY KEY (workspace_id, plan, is_trial, layer)
);
CREATE INDEX grants_that_override ON trueup.grants (workspace_id) WHERE is_override;

-- Single values that an operator has replaced.
CREATE TABLE trueup.adjustments (
    workspace_id text NOT NULL,
    name text NOT NULL,
    kind text NOT NULL,
    value jsonb NOT NULL,
    per_seat bigint NOT NULL,
    only_on text,
    until timestamptz,
    reason text NOT NULL,
    role name NOT NULL DEFAULT SESSION_USER,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    layer bigint NOT NULL DEFAULT 0,
    CONSTRAINT an_adjustment_has_a_kind CHECK (kind = ANY (ARRAY['limits'::text, 'quotas'::text, 'features'::text])),
    PRIMARY KEY (workspace_id, name, layer)
);

-- When each subscription went past due. By subscription, so that unlinking does not start a grace again.
CREATE TABLE trueup.arrears (
    subscription_id text NOT NULL,
    since timestamptz NOT NULL,
    PRIMARY KEY (subscription_id)
);

-- Each `trueup extend`. The last one counts, and a NULL time ends an extension.
CREATE TABLE trueup.extensions (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    extended_until timestamptz,
    reason text NOT NULL,
    role name NOT NULL DEFAULT SESSION_USER,
    PRIMARY KEY (id)
);

-- Changes of plan, and operators' acts. Append-only, but for pruning and erasure.
CREATE TABLE trueup.history (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    workspace_id text NOT NULL,
    customer_id text,
    old_plan text,
    new_plan text,
    direction text NOT NULL,
    cause text NOT NULL,
    event_id text,
    request_id text,
    note text,
    PRIMARY KEY (id)
);
CREATE INDEX history_by_age ON trueup.history (at);
CREATE INDEX history_by_customer ON trueup.history (customer_id);
CREATE INDEX history_by_workspace ON trueup.history (workspace_id, id);


-- Syncing -------------------------------------------------------------------------------------------------------------

-- The ids of Stripe's events. No payload is ever stored.
CREATE TABLE trueup.events (
    event_id text NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    type text NOT NULL,
    source text NOT NULL,
    customer_id text,
    twin text, -- Of a thin event that did not name its snapshot: its object and second, until the catch-up meets that
    past_due text, -- The subscription that it says is past due
    is_vague boolean NOT NULL DEFAULT false, -- A thin update that no period's end explains
    PRIMARY KEY (event_id)
);
CREATE INDEX events_by_age ON trueup.events (received_at);
CREATE INDEX events_by_customer ON trueup.events (customer_id, received_at);

-- A subscription never changes customer, so a thin event needs at most one look-up.
CREATE TABLE trueup.subscription_owners (
    subscription_id text NOT NULL,
    customer_id text NOT NULL,
    paid_plan text, -- While one that was being paid for is trialing: the plan that it gave then
    PRIMARY KEY (subscription_id)
);
CREATE INDEX subscription_owners_by_customer ON trueup.subscription_owners (customer_id);

-- Requests for a sync that could not, or must not, touch the workspace's row. The tick moves them there.
CREATE TABLE trueup.inbox (
    workspace_id text NOT NULL,
    revision bigint NOT NULL,
    cause text NOT NULL,
    urgent boolean NOT NULL,
    event_id text, -- Set when Stripe reported a change. Only that voids a read in flight
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (workspace_id, revision)
);

-- A row for each due workspace: when, and in what order, to wake it.
CREATE TABLE trueup.queue (
    workspace_id text NOT NULL,
    priority smallint NOT NULL, -- Lower goes first, then the oldest paid_synced_at, then the oldest queued_at
    paid_synced_at timestamptz,
    queued_at timestamptz NOT NULL,
    wake_at timestamptz, -- When the tick next acts, unless a claim comes first. NULL while it waits its turn
    wakeups integer NOT NULL, -- Sent by the tick since the last claim
    retry_at timestamptz, -- The end of the back-off after a failure
    coverable boolean NOT NULL DEFAULT false, -- Whether a listing is likely to spare it its read
    PRIMARY KEY (workspace_id)
);
CREATE INDEX queue_by_time ON trueup.queue (priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX queue_by_turn ON trueup.queue (priority, paid_synced_at NULLS FIRST, queued_at) WHERE wake_at IS NULL;
CREATE INDEX queue_coverable_by_age ON trueup.queue (priority, queued_at) WHERE coverable;
CREATE INDEX queue_woken ON trueup.queue (priority) WHERE wakeups > 0;

-- One token bucket and one circuit breaker for all workers.
CREATE TABLE trueup.budget (
    only_row boolean NOT NULL DEFAULT true,
    rate double precision NOT NULL DEFAULT 20,
    share double precision NOT NULL DEFAULT 1, -- Of the rate. A 429 halves it
    tokens double precision NOT NULL DEFAULT 0, -- Negative while reads under way have booked ahead
    refilled_at timestamptz NOT NULL DEFAULT now(),
    slowed_at timestamptz,
    outage_since timestamptz,
    outage_kind text,
    outage_ended_at timestamptz,
    probe_at timestamptz,
    background_at timestamptz NOT NULL DEFAULT now(), -- From when background work may go ahead of the rest, for its share
    CONSTRAINT budget_has_one_row CHECK (only_row),
    PRIMARY KEY (only_row)
);

-- Periodic jobs. One whose fence is set is unfinished, and is resumed once its lease ends.
CREATE TABLE trueup.timers (
    name text NOT NULL,
    started_at timestamptz,
    succeeded_at timestamptz,
    fence uuid,
    lease_until timestamptz,
    state jsonb NOT NULL DEFAULT '{}',
    PRIMARY KEY (name)
);

-- Signs of life.
CREATE TABLE trueup.workers (
    worker_id text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    version text NOT NULL,
    transport text NOT NULL,
    partitions integer[] NOT NULL,
    PRIMARY KEY (worker_id)
);

-- The scans that are open. A crash empties this with their ranges and rows, so lost rows never read as absent.
CREATE UNLOGGED TABLE trueup.scan (
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    compared_to text, -- NULL while listing, and then the last customer compared
    own_account boolean,
    confirmed bigint NOT NULL DEFAULT 0,
    different bigint NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT nextval('trueup.revisions'),
    pages bigint NOT NULL DEFAULT 0,
    stood_in bigint NOT NULL DEFAULT 0,
    name text NOT NULL, -- Of its timer: scan, or renewals
    renewed_since bigint, -- For renewals: it shows what has renewed or been created since this Unix time
    downgrades bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (name)
);

-- What is left to list: subscriptions created in [since, before), after the cursor.
CREATE UNLOGGED TABLE trueup.scan_ranges (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    since bigint,
    before bigint,
    cursor text,
    name text NOT NULL,
    renewed_since bigint,
    PRIMARY KEY (id)
);

-- What has been listed.
CREATE UNLOGGED TABLE trueup.scan_rows (
    customer_id text NOT NULL,
    subscription_id text NOT NULL,
    subscription jsonb NOT NULL,
    dates jsonb,
    name text NOT NULL,
    PRIMARY KEY (customer_id, name, subscription_id)
);

-- The start of the last complete listing.
CREATE TABLE trueup.listing (
    only_row boolean NOT NULL DEFAULT true,
    listed_at timestamptz NOT NULL,
    CONSTRAINT listing_has_one_row CHECK (only_row),
    PRIMARY KEY (only_row)
);

-- Workspaces that it did not confirm, each with the start of the last listing that did.
CREATE TABLE trueup.unconfirmed (
    workspace_id text NOT NULL,
    confirmed_at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id)
);

-- Found by the last complete scan, or by a read since. Some may have been linked meanwhile.
CREATE TABLE trueup.unlinked_payers (
    customer_id text NOT NULL,
    subscription_id text NOT NULL,
    plan text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (customer_id)
);

-- Found by the last complete scan.
CREATE TABLE trueup.unknown_prices (
    price_id text NOT NULL,
    product_id text,
    subscriptions bigint NOT NULL,
    PRIMARY KEY (price_id)
);


-- Sales ---------------------------------------------------------------------------------------------------------------

-- What has to be read at Stripe besides subscriptions: see sales/unread.sql.
CREATE TABLE trueup.unread (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    kind text NOT NULL, -- A Kind of billing/sales.py
    object_id text NOT NULL,
    workspace_id text, -- NULL for a look-up
    event_id text,
    is_urgent boolean NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL DEFAULT now(), -- When the timer next acts on it
    attempts integer NOT NULL DEFAULT 0, -- That have failed
    error text,
    permission text, -- The one that the key lacked
    PRIMARY KEY (id)
);
CREATE INDEX unread_by_object ON trueup.unread (object_id);
CREATE INDEX unread_by_workspace ON trueup.unread (workspace_id, attempts, id DESC) WHERE workspace_id IS NOT NULL;
CREATE INDEX unread_due ON trueup.unread ((workspace_id IS NULL), is_urgent, due_at);
CREATE INDEX unread_failing ON trueup.unread (permission) WHERE error IS NOT NULL;

-- What Stripe last said of each Checkout Session, invoice and top-up's payment.
CREATE TABLE trueup.sales (
    id text NOT NULL,
    kind text NOT NULL,
    customer_id text,
    workspace_id text, -- The last whose sync stored it, which has its plans
    credited_to text, -- The first whose sync found it paid, which has its credits. Empty once that is forgotten
    status text NOT NULL, -- paid, unpaid, failed; or forgotten, with its customer
    paid_at timestamptz,
    payment text,
    aliases text[] NOT NULL, -- Its payments and charges, and a session's invoice
    returns text[] NOT NULL, -- The refunds, disputes and credit notes that take something
    stored_at timestamptz NOT NULL,
    read_at timestamptz NOT NULL, -- When the last read that was stored began
    PRIMARY KEY (id)
);
CREATE INDEX sales_by_alias ON trueup.sales USING gin (aliases) WITH (fastupdate=off);
CREATE INDEX sales_by_credit ON trueup.sales (credited_to) WHERE credited_to IS NOT NULL;
CREATE INDEX sales_by_customer ON trueup.sales (customer_id) WHERE customer_id IS NOT NULL;
CREATE INDEX sales_by_workspace ON trueup.sales (workspace_id) WHERE workspace_id IS NOT NULL;

-- A sale's one-time lines, by price. A top-up has one, with an empty price.
CREATE TABLE trueup.sale_lines (
    sale_id text NOT NULL,
    price_id text NOT NULL,
    product_id text,
    quantity numeric NOT NULL,
    returned numeric NOT NULL, -- The share that has gone back to the buyer is returned / out_of
    out_of numeric NOT NULL,
    cause text,
    terms jsonb, -- Those of its purchase, when it first had one
    is_given boolean NOT NULL DEFAULT false, -- Set once it has counted, also if all of it is taken back
    problem text, -- Why it is reported, if it is
    PRIMARY KEY (sale_id, price_id)
);
CREATE INDEX sale_lines_astray ON trueup.sale_lines (problem) WHERE problem IS NOT NULL;

-- Subscriptions whose first debit bounced, and of which no invoice has been paid since.
CREATE TABLE trueup.bounces (
    subscription_id text NOT NULL,
    customer_id text NOT NULL,
    stored_at timestamptz NOT NULL,
    read_at timestamptz NOT NULL,
    PRIMARY KEY (subscription_id)
);

-- So that the thin invoice.paid of a renewal needs no read. Kept only while there are purchases.
CREATE TABLE trueup.latest_invoices (
    subscription_id text NOT NULL,
    invoice_id text NOT NULL,
    PRIMARY KEY (subscription_id)
);
CREATE INDEX latest_invoices_by_id ON trueup.latest_invoices (invoice_id);


-- Limits and usage ----------------------------------------------------------------------------------------------------

-- A row to lock for each workspace and resource. Only applications write these.
CREATE TABLE trueup.guards (
    workspace_id text NOT NULL,
    resource text NOT NULL,
    written_by xid8 NOT NULL,
    written_at timestamptz NOT NULL, -- With the id, names one transaction even after a restore into another cluster
    PRIMARY KEY (workspace_id, resource)
);

-- What each guard was made from, by its table's name, so that a lost one can be made again.
CREATE TABLE trueup.remembered_guards (
    schema_name name NOT NULL,
    table_name name NOT NULL,
    resource text NOT NULL,
    guard name NOT NULL,
    owner name NOT NULL,
    workspace_column text NOT NULL,
    id_type text NOT NULL,
    counted_when text,
    amount text,
    per text,
    pooled boolean NOT NULL,
    columns name[] NOT NULL,
    stamp text, -- A hash of the call of enforce_limit, by which a repeat is known
    PRIMARY KEY (schema_name, table_name, resource)
);

-- Transactions that called suspend_limits.
CREATE TABLE trueup.suspensions (
    transaction_id xid8 NOT NULL,
    began_at timestamptz NOT NULL,
    PRIMARY KEY (transaction_id, began_at)
);

-- For each workspace and quota, the window that was last counted in. No sync writes these.
CREATE TABLE trueup.counters (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    used bigint NOT NULL,
    counted_from timestamptz NOT NULL,
    resets_at timestamptz,
    warned integer NOT NULL DEFAULT 0, -- The highest of warn_at that it has reached
    id bigint NOT NULL DEFAULT 0, -- 0 if it is older than kept windows, and then its overage is NULL
    series text NOT NULL DEFAULT 'unknown', -- With anchor, step and is_trial, the schedule that it belongs to
    anchor timestamptz,
    step interval,
    is_trial boolean NOT NULL DEFAULT false,
    counted_at timestamptz NOT NULL DEFAULT now(), -- Nothing was counted later. included and stop_at are as of then
    included bigint,
    stop_at bigint,
    overage bigint, -- The part of used to bill
    overrun bigint NOT NULL DEFAULT 0, -- The part that settle recorded beyond all that was available
    carried_from bigint, -- The shorter window whose use it began with
    from_credits bigint NOT NULL DEFAULT 0, -- The part of used that credits paid for
    rollover integer NOT NULL DEFAULT 0,
    rolled bigint NOT NULL DEFAULT 0, -- What has gone from included into a lot of rollover
    movable bigint NOT NULL DEFAULT 0, -- Of the included part: see usage/spending.sql
    early_overage bigint NOT NULL DEFAULT 0, -- The overage when credits last came
    is_idle boolean NOT NULL DEFAULT false, -- Until something is counted or held
    warned_of_hold boolean NOT NULL DEFAULT false, -- Whether its last warning of a low balance was for a hold alone
    overage_cap bigint, -- From here on, the columns are the quota's, and mean nothing in a kept window
    above_at timestamptz, -- When a call last left it at or above warn_below. NULL if one left it below
    warn_at integer[], -- From here on, what the last call worked out, for the next to reuse
    warn_below bigint,
    credits bigint,
    owed bigint, -- The debt of the lots
    next_expiry timestamptz,
    held bigint, -- By this window's holds
    held_credits bigint, -- By earlier windows' holds
    seen_at timestamptz, -- When that was
    valid_until timestamptz,
    inputs bigint, -- A hash of what it was worked out from
    billed_to trueup.billed_to,
    PRIMARY KEY (workspace_id, quota)
);
CREATE INDEX counters_by_end ON trueup.counters (resets_at);

-- Windows whose place in counters another has taken.
CREATE TABLE trueup.kept_windows (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    used bigint NOT NULL,
    counted_from timestamptz NOT NULL,
    resets_at timestamptz,
    warned integer NOT NULL,
    id bigint NOT NULL,
    series text NOT NULL,
    anchor timestamptz,
    step interval,
    is_trial boolean NOT NULL,
    counted_at timestamptz NOT NULL,
    included bigint,
    stop_at bigint,
    overage bigint,
    overrun bigint NOT NULL,
    carried_from bigint,
    from_credits bigint NOT NULL DEFAULT 0,
    rollover integer NOT NULL DEFAULT 0,
    rolled bigint NOT NULL DEFAULT 0,
    movable bigint NOT NULL DEFAULT 0,
    early_overage bigint NOT NULL DEFAULT 0,
    is_idle boolean NOT NULL DEFAULT false,
    warned_of_hold boolean NOT NULL DEFAULT false,
    overage_cap bigint,
    above_at timestamptz,
    warn_at integer[],
    warn_below bigint,
    credits bigint,
    owed bigint,
    next_expiry timestamptz,
    held bigint,
    held_credits bigint,
    seen_at timestamptz,
    valid_until timestamptz,
    inputs bigint,
    billed_to trueup.billed_to,
    PRIMARY KEY (workspace_id, quota, id)
);
CREATE INDEX kept_windows_by_end ON trueup.kept_windows (resets_at);
CREATE INDEX kept_windows_by_series ON trueup.kept_windows (workspace_id, quota, series, id);
CREATE INDEX kept_windows_running ON trueup.kept_windows (workspace_id, quota, resets_at);

-- What each key counted, in which window and under which allowance. NULL in one that is older than settle.
CREATE TABLE trueup.used_keys (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    key text NOT NULL,
    expires_at timestamptz NOT NULL,
    asked bigint,
    counted bigint,
    is_settled boolean,
    window_id bigint,
    included bigint,
    stop_at bigint,
    overage_cap bigint,
    first_used_at timestamptz,
    member text,
    is_reserved boolean,
    fixed bigint, -- How many of its first units `consume` paid for with credits or the included amount
    parts trueup.part[],
    billed_to trueup.billed_to,
    PRIMARY KEY (workspace_id, quota, key)
);
CREATE INDEX used_keys_by_end ON trueup.used_keys (expires_at);

-- What `reserve` holds, until its key is settled. One that has ended counts for nothing.
CREATE TABLE trueup.holds (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    member text NOT NULL, -- Empty for none
    key text NOT NULL,
    window_id bigint NOT NULL,
    units bigint NOT NULL,
    ends_at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id, quota, member, key)
);
CREATE INDEX holds_by_end ON trueup.holds (ends_at);

-- Credits. All but rollover stay for ever, so that a key adds only once.
CREATE TABLE trueup.lots (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    workspace_id text NOT NULL,
    quota text NOT NULL,
    source text NOT NULL, -- added, purchase or rollover
    key text NOT NULL, -- For rollover, the id of the window that left it
    amount bigint NOT NULL, -- 0 if it was revoked before it was added
    spent bigint NOT NULL DEFAULT 0,
    taken_back bigint NOT NULL DEFAULT 0,
    sign smallint NOT NULL GENERATED ALWAYS AS (sign((amount - spent - taken_back)::numeric)) STORED, -- 1 if something is left, -1 if it is in debt
    expires_at timestamptz NOT NULL, -- Infinity for never
    is_paid boolean NOT NULL DEFAULT false,
    reason text NOT NULL,
    at timestamptz NOT NULL,
    actor text,
    revoked_at timestamptz,
    revoked_by text,
    revoked_for text,
    payment text,
    is_waiting boolean NOT NULL DEFAULT false, -- Until its payment has first succeeded
    CONSTRAINT a_key_has_one_lot UNIQUE (key, source, workspace_id, quota),
    PRIMARY KEY (id)
);
CREATE INDEX lots_by_payment ON trueup.lots (payment) WHERE payment IS NOT NULL AND source = 'added'::text;
CREATE INDEX lots_in_order ON trueup.lots (workspace_id, quota, sign, expires_at, is_paid, id) WHERE sign >= '-1'::integer;
CREATE INDEX rollover_by_end ON trueup.lots (expires_at) WHERE source = 'rollover'::text;

-- What sales' lots are to be, until whoever holds the counter applies it. Only workers add to these.
CREATE TABLE trueup.lot_changes (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    key text NOT NULL,
    amount bigint NOT NULL,
    taken_back bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    payment text,
    reason text NOT NULL,
    at timestamptz NOT NULL,
    cause text, -- Why some of it is taken back
    PRIMARY KEY (workspace_id, quota, id)
);

-- What has been spent of each lot, in the order of spending.
CREATE TABLE trueup.draws (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    spender bigint NOT NULL, -- A window's id, or minus the id of the lot whose debt was paid
    is_movable boolean NOT NULL, -- Whether cheaper units may take its place: see usage/spending.sql
    expires_at timestamptz NOT NULL,
    is_paid boolean NOT NULL,
    lot_id bigint NOT NULL,
    units bigint NOT NULL,
    PRIMARY KEY (workspace_id, quota, spender, is_movable, expires_at, is_paid, lot_id)
);

-- What cap_member has set.
CREATE TABLE trueup.member_caps (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    member text NOT NULL,
    cap bigint NOT NULL,
    PRIMARY KEY (workspace_id, quota, member)
);

-- What each member has used in each window.
CREATE TABLE trueup.member_counts (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    window_id bigint NOT NULL,
    member text NOT NULL,
    used bigint NOT NULL,
    PRIMARY KEY (workspace_id, quota, window_id, member)
);

-- Each allowance that rolls over, and the one that followed it, as the feed's writer saw them.
CREATE TABLE trueup.past_allowances (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    since timestamptz NOT NULL,
    included bigint, -- NULL if rollover is 0
    rollover integer NOT NULL,
    PRIMARY KEY (workspace_id, quota, since)
);


-- The feed ------------------------------------------------------------------------------------------------------------

-- What the feed has yet to look at. An empty id means every workspace.
CREATE TABLE trueup.announcements (
    in_bulk boolean NOT NULL DEFAULT false,
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    workspace_id text NOT NULL,
    kind text NOT NULL DEFAULT 'entitlement',
    warning jsonb,
    PRIMARY KEY (in_bulk, id)
);
CREATE INDEX announcements_by_workspace ON trueup.announcements (workspace_id);

-- What the feed has to look at once its time has come.
CREATE TABLE trueup.reminders (
    at timestamptz NOT NULL,
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    workspace_id text NOT NULL,
    quota text NOT NULL,
    kind text NOT NULL, -- credits or window
    subject bigint NOT NULL, -- The lot's id, or the window's
    PRIMARY KEY (at, id)
);
CREATE INDEX reminders_by_workspace ON trueup.reminders (workspace_id, kind);

-- The numbered changes.
CREATE TABLE trueup.feed (
    id bigint NOT NULL,
    at timestamptz NOT NULL,
    workspace_id text NOT NULL,
    kind text NOT NULL,
    direction text,
    old jsonb,
    new jsonb,
    CONSTRAINT a_change_has_a_kind CHECK (kind = ANY (ARRAY['entitlement'::text, 'quota'::text, 'forgotten'::text, 'credits'::text, 'window'::text])),
    PRIMARY KEY (id)
);
CREATE INDEX feed_by_former_customer ON trueup.feed ((old ->> 'customer_id'::text)) WHERE (old ->> 'customer_id'::text) <> COALESCE(new ->> 'customer_id'::text, ''::text);
CREATE INDEX feed_by_workspace ON trueup.feed (workspace_id);

-- Each workspace's last entitlement in the feed, which outlives the pruning of that row.
CREATE TABLE trueup.told (
    workspace_id text NOT NULL,
    id bigint NOT NULL,
    entitlement jsonb NOT NULL,
    look_at timestamptz, -- When time alone may have changed it
    PRIMARY KEY (workspace_id)
);
CREATE INDEX told_by_time ON trueup.told (look_at) WHERE look_at IS NOT NULL;

-- Whoever holds this row is the feed's one writer.
CREATE TABLE trueup.feed_head (
    only_row boolean NOT NULL DEFAULT true,
    newest_id bigint NOT NULL DEFAULT 0,
    pruned_id bigint NOT NULL DEFAULT 0,
    written_at timestamptz NOT NULL DEFAULT '-infinity',
    recheck_after text, -- How far a recheck of all workspaces has come
    recheck_began timestamptz,
    is_first_recheck boolean NOT NULL DEFAULT false,
    CONSTRAINT a_recheck_has_a_start CHECK ((recheck_after IS NULL) = (recheck_began IS NULL)),
    CONSTRAINT feed_head_has_one_row CHECK (only_row),
    PRIMARY KEY (only_row)
);


-- The installation ----------------------------------------------------------------------------------------------------

-- Those that have been applied.
CREATE TABLE trueup.migrations (
    version integer NOT NULL,
    name text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (version)
);

-- Which text of tables/schema/ is installed, and whether `trueup migrate` has finished.
CREATE TABLE trueup.definitions (
    only_row boolean NOT NULL DEFAULT true,
    checksum text NOT NULL,
    is_finished boolean NOT NULL DEFAULT false,
    names text[], -- Of every function and view that trueup has defined, so that it drops no other
    CONSTRAINT definitions_has_one_row CHECK (only_row),
    PRIMARY KEY (only_row)
);

-- By the role's name, so that a dump can be restored where the role does not exist.
CREATE TABLE trueup.profiles (
    role name NOT NULL,
    profile text NOT NULL,
    PRIMARY KEY (role, profile)
);

-- For scrapes of the metrics.
CREATE TABLE trueup.figures_cache (
    name text NOT NULL,
    figures jsonb NOT NULL DEFAULT '{}',
    computed_at timestamptz NOT NULL DEFAULT '-infinity',
    expires_at timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (name)
);


-- Types that functions pass to one another ----------------------------------------------------------------------------

-- Something that gives a workspace a plan, and what that comes to.
CREATE TYPE trueup.source AS (
    kind text, -- override, stripe, purchased, granted, trial, or none for the first plan
    plan text,
    seats bigint,
    is_trial boolean,
    states text[], -- The plan's `when` tables that apply
    subscription_id text,
    began timestamptz,
    ends timestamptz,
    limits jsonb,
    allowances jsonb, -- Each quota's included, stop_at and resets
    features jsonb,
    features_by_state jsonb,
    addons jsonb,
    adjusted jsonb, -- The layer of the adjustment in force, by name
    changes_at timestamptz,
    rank integer
);

-- A row of entitlement_details, and then what it was worked out from.
CREATE TYPE trueup.resolved AS (
    workspace_id text,
    customer_id text,
    effective_plan text,
    limits jsonb,
    reason text,
    synced_plan text,
    subscription_id text,
    status text,
    synced_at timestamptz,
    fresh_until timestamptz,
    revision bigint,
    synced_revision bigint,
    features jsonb,
    quotas jsonb,
    addons jsonb,
    seats bigint,
    price_id text,
    period_start timestamptz,
    period_end timestamptz,
    trial_end timestamptz,
    grace_until timestamptz,
    cancel_at timestamptz,
    changes_at timestamptz,
    at timestamptz,
    allowances jsonb,
    sources trueup.source[], -- The one that gives effective_plan is first
    payer trueup.source, -- The best subscription that is no trial, even if it is stale or overridden
    stored_plan text,
    subscriptions jsonb,
    dates jsonb,
    raised_by jsonb, -- Where a value is the best of several sources, their places
    synced_ids text[] -- The prices and products of synced_plan
);

-- That, and what it would lose without a sync.
CREATE TYPE trueup.standing_row AS (
    r trueup.resolved,
    quota_stops jsonb,
    quota_resets jsonb,
    needs_sync boolean,
    lapses_at timestamptz
);

-- How a quota's windows follow one another at present.
CREATE TYPE trueup.schedule AS (
    series text,
    at timestamptz, -- The time, by a test clock if there is one
    anchor timestamptz,
    step interval, -- NULL for one endless window
    began timestamptz, -- No window starts before this
    trial_end timestamptz,
    is_paid boolean
);

-- Which of a key's units a lot paid for.
CREATE TYPE trueup.part AS (
    lot_id bigint,
    starts bigint,
    ends bigint
);


-- Overage -------------------------------------------------------------------------------------------------------------

-- Whom overage is billed to. trueup.overage_changes explains the parts.
CREATE TYPE trueup.billed_to AS (
    meter text,
    customer_id text,
    subscribed bigint
);

-- Each meter that a catalogue has named, with what Stripe last said of it.
CREATE TABLE trueup.meters (
    name text NOT NULL, -- Its event name
    is_listed boolean NOT NULL,
    listed_at timestamptz NOT NULL, -- When a catalogue first named it
    id text, -- Stripe's
    customer_key text,
    value_key text,
    fault text, -- Why nothing can be sent to it
    error text,
    read_at timestamptz,
    resumed_at timestamptz NOT NULL DEFAULT '-infinity', -- When the workers last came back after an hour or more
    PRIMARY KEY (name)
);

-- The meter of each price that a subscription has been seen with.
CREATE TABLE trueup.metered_prices (
    price_id text NOT NULL,
    meter_id text NOT NULL,
    is_new boolean NOT NULL DEFAULT true, -- Stored plans have yet to be derived with it
    PRIMARY KEY (price_id)
);
CREATE INDEX metered_prices_new ON trueup.metered_prices (price_id) WHERE is_new;

-- What Stripe last said of a customer that was unlinked in the last three days, to date its last overage.
CREATE TABLE trueup.former_customers (
    customer_id text NOT NULL,
    subscriptions jsonb NOT NULL,
    dates jsonb,
    unlinked_at timestamptz NOT NULL,
    PRIMARY KEY (customer_id)
);

-- Each change of a window's overage, from the application's transaction until a worker adds it up.
CREATE TABLE trueup.overage_changes (
    workspace_id text NOT NULL,
    quota text NOT NULL,
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    window_id bigint NOT NULL,
    window_end timestamptz,
    meter text,
    customer_id text, -- Empty if it had none, and NULL if the key is older than any meter
    subscribed bigint, -- When the customer's newest subscription was created
    units bigint NOT NULL, -- Negative for a loss
    overage bigint NOT NULL, -- The window's, afterwards
    used_at timestamptz NOT NULL, -- Its key's first use
    at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id, quota, id)
);

-- A window's overage for one customer, meter and billing period, and how much of it Stripe has.
CREATE TABLE trueup.overage_totals (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    workspace_id text NOT NULL,
    quota text NOT NULL,
    window_id bigint NOT NULL,
    meter text NOT NULL,
    customer_id text NOT NULL,
    subscribed bigint NOT NULL,
    period_end timestamptz NOT NULL,
    ends_at timestamptz NOT NULL, -- The end of the window or of the period, whichever is sooner
    units bigint NOT NULL,
    reported bigint NOT NULL DEFAULT 0,
    used_at timestamptz NOT NULL, -- Its first use
    waiting_since timestamptz NOT NULL, -- Of what is unreported
    reason text, -- Why that is kept
    CONSTRAINT one_total UNIQUE (workspace_id, quota, window_id, meter, customer_id, subscribed, period_end),
    PRIMARY KEY (id)
);
CREATE INDEX overage_totals_by_customer ON trueup.overage_totals (customer_id, meter);
CREATE INDEX overage_totals_by_end ON trueup.overage_totals (ends_at);
CREATE INDEX overage_totals_unreported ON trueup.overage_totals (meter, customer_id) WHERE units <> reported;

-- The state of sending for one customer and meter.
CREATE TABLE trueup.meter_customers (
    customer_id text NOT NULL,
    meter text NOT NULL,
    due_at timestamptz,
    not_before timestamptz NOT NULL DEFAULT '-infinity', -- The end of a lease, a back-off or the spacing
    fence uuid,
    identifier text NOT NULL, -- Of the batch, or of the next one
    total_id bigint, -- Set while there is a batch
    units bigint,
    batched_at timestamptz,
    unanswered integer NOT NULL DEFAULT 0, -- Its tries that may have arrived
    tried_at timestamptz,
    failures integer NOT NULL DEFAULT 0,
    error text,
    since timestamptz NOT NULL, -- Nothing is dated before this
    sent bigint NOT NULL DEFAULT 0, -- What has arrived since then
    latest_date timestamptz,
    period_start timestamptz, -- Of the running period, at the last try
    sent_in_period bigint NOT NULL DEFAULT 0,
    is_late boolean NOT NULL DEFAULT false, -- The last try was dated in the period before
    compare_at timestamptz,
    ask_at timestamptz, -- Set while the summary must be read before anything is sent
    asked_at timestamptz,
    duplicate_at timestamptz, -- When Stripe knew an identifier that had not been used
    surplus bigint NOT NULL DEFAULT 0, -- What the summary had beyond `sent`
    CONSTRAINT a_batch_is_whole CHECK (num_nulls(total_id, units, batched_at) = ANY (ARRAY[0, 3])),
    PRIMARY KEY (customer_id, meter)
);
CREATE INDEX meter_customers_due ON trueup.meter_customers (meter, due_at) WHERE due_at IS NOT NULL AND ask_at IS NULL;
CREATE INDEX meter_customers_to_ask ON trueup.meter_customers (meter, ask_at) WHERE ask_at IS NOT NULL;
CREATE INDEX meter_customers_to_compare ON trueup.meter_customers (compare_at) WHERE compare_at IS NOT NULL AND total_id IS NULL;

-- What was sent between two minutes, until Stripe's summary agrees.
CREATE TABLE trueup.meter_comparisons (
    customer_id text NOT NULL,
    meter text NOT NULL,
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL,
    sent bigint NOT NULL,
    at_stripe numeric, -- Set once it has been found to differ
    due_at timestamptz,
    PRIMARY KEY (customer_id, meter, starts_at)
);
CREATE INDEX meter_comparisons_by_end ON trueup.meter_comparisons (ends_at);
CREATE INDEX meter_comparisons_different ON trueup.meter_comparisons (customer_id) WHERE at_stripe IS NOT NULL;
CREATE INDEX meter_comparisons_due ON trueup.meter_comparisons (meter, due_at) WHERE due_at IS NOT NULL;
