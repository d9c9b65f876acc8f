-- The gateway's role in docker-compose.yml. It runs at each `up`, after `trueup migrate`.
DO $$
BEGIN
    IF to_regrole('trueup_gateway') IS NULL THEN
        CREATE ROLE trueup_gateway LOGIN PASSWORD 'local-only-gateway';
    END IF;
END $$;
SELECT trueup.grant_access('trueup_gateway', 'gateway');
