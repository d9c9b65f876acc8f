-- What the tables hold. `make generate` shows them, with these comments and in this order, in docs/tables.sql.

-- The catalogue
COMMENT ON TABLE trueup.config IS 'The installation''s one row.';
COMMENT ON COLUMN trueup.config.livemode IS 'NULL until a process has started with a key';
COMMENT ON COLUMN trueup.config.base_plan IS 'The first plan. NULL until there is a catalogue';
COMMENT ON COLUMN trueup.config.ignored IS 'Prices and products that are in no plan on purpose';
COMMENT ON COLUMN trueup.config.catalogue_version IS 'Rises with each catalogue that may give some subscription another plan or add-on';
COMMENT ON TABLE trueup.plans IS 'The catalogue''s plans, from rank 0 up. Values are stored as billing/catalogue.py describes them.';
COMMENT ON COLUMN trueup.plans.per_seat IS 'What each seat adds to a limit';
COMMENT ON COLUMN trueup.plans.states IS 'The catalogue''s `when`';
COMMENT ON TABLE trueup.addons IS 'The catalogue''s add-ons.';
COMMENT ON TABLE trueup.quotas IS 'The catalogue''s [quotas].';

-- Workspaces
COMMENT ON TABLE trueup.workspaces IS 'A workspace''s link, Stripe''s last word, the plan derived from that, and any unfinished sync.';
COMMENT ON COLUMN trueup.workspaces.subscriptions IS 'What Stripe last said, ended ones last. NULL until the first read, also after an import';
COMMENT ON COLUMN trueup.workspaces.dates IS 'By subscription: its anchor, its trial''s end and its periods';
COMMENT ON COLUMN trueup.workspaces.synced_at IS 'When the last read that was written began. trueup.last_sync adds what listings have confirmed';
COMMENT ON COLUMN trueup.workspaces.plan IS 'Derived from subscriptions, with seats, subscription_id, status, reason and addons. NULL unless it pays';
COMMENT ON COLUMN trueup.workspaces.catalogue_version IS 'The one that plan was derived under. NULL if no catalogue could change it';
COMMENT ON COLUMN trueup.workspaces.imported_at IS 'Set while it has the plan that it had before its import, which is no upgrade';
COMMENT ON COLUMN trueup.workspaces.revision IS 'Rises when a sync is wanted. 0 if it was never linked';
COMMENT ON COLUMN trueup.workspaces.due_at IS 'Set from when a sync is wanted until one is written, through claims and retries';
COMMENT ON COLUMN trueup.workspaces.paced_until IS 'Spaces out the reads of one busy workspace';
COMMENT ON COLUMN trueup.workspaces.fence IS 'The token of the open claim';
COMMENT ON COLUMN trueup.workspaces.failures IS 'In a row. The last error outlives them';
COMMENT ON TABLE trueup.grants IS 'Grants, trials and overrides. A trial stays after its end, so that it is had only once.';
COMMENT ON COLUMN trueup.grants.layer IS 'In the order of making. A trial''s is 0';
COMMENT ON TABLE trueup.adjustments IS 'Single values that an operator has replaced.';
COMMENT ON TABLE trueup.arrears IS 'When each subscription went past due. By subscription, so that unlinking does not start a grace again.';
COMMENT ON TABLE trueup.extensions IS 'Each `trueup extend`. The last one counts, and a NULL time ends an extension.';
COMMENT ON TABLE trueup.history IS 'Changes of plan, and operators'' acts. Append-only, but for pruning and erasure.';

-- Syncing
COMMENT ON TABLE trueup.events IS 'The ids of Stripe''s events. No payload is ever stored.';
COMMENT ON COLUMN trueup.events.twin IS 'Of a thin event that did not name its snapshot: its object and second, until the catch-up meets that';
COMMENT ON TABLE trueup.subscription_owners IS 'A subscription never changes customer, so a thin event needs at most one look-up.';
COMMENT ON COLUMN trueup.subscription_owners.paid_plan IS 'While one that was being paid for is trialing: the plan that it gave then';
COMMENT ON TABLE trueup.lookups IS 'Thin events whose subscription has no known customer yet.';
COMMENT ON TABLE trueup.inbox IS 'Requests for a sync that could not, or must not, touch the workspace''s row. The tick moves them there.';
COMMENT ON COLUMN trueup.inbox.event_id IS 'Set when Stripe reported a change. Only that voids a read in flight';
COMMENT ON TABLE trueup.queue IS 'A row for each due workspace: when, and in what order, to wake it.';
COMMENT ON COLUMN trueup.queue.priority IS 'Lower goes first, then the oldest paid_synced_at, then the oldest queued_at';
COMMENT ON COLUMN trueup.queue.wake_at IS 'When the tick next acts, unless a claim comes first. NULL while it waits its turn';
COMMENT ON COLUMN trueup.queue.wakeups IS 'Sent by the tick since the last claim';
COMMENT ON COLUMN trueup.queue.retry_at IS 'The end of the back-off after a failure';
COMMENT ON COLUMN trueup.queue.coverable IS 'Whether a listing is likely to spare it its read';
COMMENT ON TABLE trueup.budget IS 'One token bucket and one circuit breaker for all workers.';
COMMENT ON COLUMN trueup.budget.share IS 'Of the rate. A 429 halves it';
COMMENT ON COLUMN trueup.budget.tokens IS 'Negative while reads under way have booked ahead';
COMMENT ON COLUMN trueup.budget.background_at IS 'From when background work may go ahead of the rest, for its share';
COMMENT ON TABLE trueup.timers IS 'Periodic jobs. One whose fence is set is unfinished, and is resumed once its lease ends.';
COMMENT ON TABLE trueup.workers IS 'Signs of life.';
COMMENT ON TABLE trueup.scan IS 'The open account scan. A crash empties it with its ranges and rows, so lost rows never read as absent.';
COMMENT ON COLUMN trueup.scan.compared_to IS 'NULL while listing, and then the last customer compared';
COMMENT ON TABLE trueup.scan_ranges IS 'What is left to list: subscriptions created in [since, before), after the cursor.';
COMMENT ON TABLE trueup.scan_rows IS 'What has been listed.';
COMMENT ON TABLE trueup.listing IS 'The start of the last complete listing.';
COMMENT ON TABLE trueup.unconfirmed IS 'Workspaces that it did not confirm, each with the start of the last listing that did.';
COMMENT ON TABLE trueup.unlinked_payers IS 'Found by the last complete scan.';
COMMENT ON TABLE trueup.unknown_prices IS 'Found by the last complete scan.';

-- Limits and usage
COMMENT ON TABLE trueup.guards IS 'A row to lock for each workspace and resource. Only applications write these.';
COMMENT ON COLUMN trueup.guards.written_at IS 'With the id, names one transaction even after a restore into another cluster';
COMMENT ON TABLE trueup.remembered_guards IS 'What each guard was made from, by its table''s name, so that a lost one can be made again.';
COMMENT ON COLUMN trueup.remembered_guards.stamp IS 'A hash of the call of enforce_limit, by which a repeat is known';
COMMENT ON TABLE trueup.suspensions IS 'Transactions that called suspend_limits.';
COMMENT ON TABLE trueup.counters IS 'For each workspace and quota, the window that was last counted in. Only applications write these.';
COMMENT ON COLUMN trueup.counters.id IS '0 if it is older than kept windows, and then its overage is NULL';
COMMENT ON COLUMN trueup.counters.series IS 'With anchor, step and is_trial, the schedule that it belongs to';
COMMENT ON COLUMN trueup.counters.counted_at IS 'Nothing was counted later. included and stop_at are as of then';
COMMENT ON COLUMN trueup.counters.overage IS 'The part of used to bill';
COMMENT ON COLUMN trueup.counters.overrun IS 'The part that settle recorded beyond all that was available';
COMMENT ON COLUMN trueup.counters.warned IS 'The highest of warn_at that it has reached';
COMMENT ON COLUMN trueup.counters.carried_from IS 'The shorter window whose use it began with';
COMMENT ON TABLE trueup.kept_windows IS 'Windows whose place in counters another has taken.';
COMMENT ON TABLE trueup.used_keys IS 'What each key counted, in which window and under which allowance. NULL in one that is older than settle.';

-- The feed
COMMENT ON TABLE trueup.announcements IS 'What the feed has yet to look at. An empty id means every workspace.';
COMMENT ON TABLE trueup.feed IS 'The numbered changes.';
COMMENT ON TABLE trueup.told IS 'Each workspace''s last entitlement in the feed, which outlives the pruning of that row.';
COMMENT ON COLUMN trueup.told.look_at IS 'When time alone may have changed it';
COMMENT ON TABLE trueup.feed_head IS 'Whoever holds this row is the feed''s one writer.';
COMMENT ON COLUMN trueup.feed_head.recheck_after IS 'How far a recheck of all workspaces has come';

-- The installation
COMMENT ON TABLE trueup.migrations IS 'Those that have been applied.';
COMMENT ON TABLE trueup.definitions IS 'Which text of tables/schema/ is installed, and whether `trueup migrate` has finished.';
COMMENT ON TABLE trueup.profiles IS 'By the role''s name, so that a dump can be restored where the role does not exist.';
COMMENT ON TABLE trueup.figures_cache IS 'For scrapes of the metrics.';

-- Types that functions pass to one another
COMMENT ON TYPE trueup.source IS 'Something that gives a workspace a plan, and what that comes to.';
COMMENT ON COLUMN trueup.source.kind IS 'override, stripe, granted, trial, or none for the first plan';
COMMENT ON COLUMN trueup.source.states IS 'The plan''s `when` tables that apply';
COMMENT ON COLUMN trueup.source.allowances IS 'Each quota''s included, stop_at and resets';
COMMENT ON COLUMN trueup.source.adjusted IS 'The layer of the adjustment in force, by name';
COMMENT ON TYPE trueup.resolved IS 'A row of entitlement_details, and then what it was worked out from.';
COMMENT ON COLUMN trueup.resolved.sources IS 'The one that gives effective_plan is first';
COMMENT ON COLUMN trueup.resolved.payer IS 'The best subscription that is no trial, even if it is stale or overridden';
COMMENT ON TYPE trueup.standing_row IS 'That, and what it would lose without a sync.';
COMMENT ON TYPE trueup.schedule IS 'How a quota''s windows follow one another at present.';
COMMENT ON COLUMN trueup.schedule.at IS 'The time, by a test clock if there is one';
COMMENT ON COLUMN trueup.schedule.step IS 'NULL for one endless window';
COMMENT ON COLUMN trueup.schedule.began IS 'No window starts before this';
