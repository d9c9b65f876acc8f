-- Claiming a sync. It is one statement for its caller, so a frozen process can hold no lock, and it skips a workspace
-- that it cannot lock at once.

-- What a read must find at Stripe before it may take anything away, as billing/expected.py describes it; NULL if the
-- workspace has nothing to lose. A subscription with none of the catalogue's prices is left out. It may have been
-- stored under another account's key, and the right key would then never find it.
CREATE OR REPLACE FUNCTION trueup.expected(w trueup.workspaces) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF w.subscriptions <> '[]' THEN
        RETURN (
            SELECT jsonb_build_object(
                'living', coalesce(jsonb_agg(s -> 'id') FILTER (WHERE NOT trueup.has_ended(s ->> 'status')), '[]'),
                'ended', coalesce(jsonb_agg(s -> 'id') FILTER (WHERE trueup.has_ended(s ->> 'status')), '[]')
            )
            FROM jsonb_array_elements(w.subscriptions) AS s
            WHERE EXISTS (
                SELECT FROM jsonb_array_elements(s -> 'items') AS item, trueup.ids_of(item ->> 'price', item ->> 'product')
                WHERE ids && (SELECT ids FROM trueup.known_ids)
            )
        );
    ELSIF w.plan IS NOT NULL THEN
        RETURN coalesce((
            SELECT jsonb_build_object('prices', prices, 'products', products, 'lookup_keys', lookup_keys)
            FROM trueup.plans WHERE name = w.plan
        ), '{}');
    END IF;
    RETURN NULL;
END $$;

-- Claims workspaces in the order given, and pays for each one's first request, until the budget runs out.
-- Outcomes: claimed; later (try again in `wait` seconds); nothing (no work, or another's); and, for the first
-- workspace that the budget cannot pay for, budget. Those after it get no row.
CREATE OR REPLACE FUNCTION trueup.claim_syncs(workspace_ids text[], as_priority smallint, rate float8, lease interval)
RETURNS TABLE (outcome text, wait float8, customer text, token uuid, expected jsonb, event text)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
    moment timestamptz := b.refilled_at;
    pace CONSTANT interval := '0.6 seconds';
    is_crowded boolean := trueup.is_asked_for(as_priority) AND cardinality(workspace_ids) > 4;
    workspace text;
    w trueup.workspaces;
    claimed text[] := '{}';
    tokens uuid[] := '{}';
BEGIN
    FOREACH workspace IN ARRAY workspace_ids LOOP
        wait := trueup.wait_for_token(b, as_priority);
        IF wait > 0 THEN
            outcome := 'budget';
            RETURN NEXT;
            EXIT;
        END IF;
        w := trueup.lock_row(workspace, may_wait => false);
        IF w.workspace_id IS NULL THEN
            outcome := CASE
                WHEN EXISTS (SELECT FROM trueup.workspaces WHERE workspace_id = workspace AND due_at IS NOT NULL)
                THEN 'later' ELSE 'nothing'
            END;
            wait := 0.05;
        ELSIF w.due_at IS NULL OR w.lease_until > moment OR workspace = ANY (claimed) THEN
            outcome := 'nothing';
        ELSIF w.due_at > moment THEN
            outcome := 'later';
            wait := date_part('epoch', w.due_at - moment);
        ELSE
            outcome := 'claimed';
            customer := w.customer_id;
            token := gen_random_uuid();
            event := w.event_id;
            expected := trueup.expected(w);
            b := trueup.spend_token(b, as_priority);
            claimed := claimed || workspace;
            tokens := tokens || token;
        END IF;
        RETURN NEXT;
    END LOOP;
    IF claimed = '{}' THEN
        RETURN;
    END IF;

    PERFORM trueup.save_budget(b);
    UPDATE trueup.workspaces SET
        fence = tokens[array_position(claimed, workspace_id)],
        lease_until = moment + lease, claimed_at = moment, claimed_revision = revision,
        -- After a rest, a workspace's second read may follow at once; further ones keep the pace. When many
        -- workspaces are waiting, the second waits until a second after the first was asked for, and so serves more
        -- of that workspace's events.
        paced_until = CASE
            WHEN paced_until + pace > moment THEN paced_until + pace
            WHEN is_crowded THEN greatest(moment, pending_since + interval '1 second')
            ELSE moment
        END
    WHERE workspace_id = ANY (claimed);
    UPDATE trueup.queue SET wake_at = moment + lease, wakeups = 0, coverable = false WHERE workspace_id = ANY (claimed);
END $$;
