-- The roles of docker-compose.yml, whose passwords are public. It runs at each `up`, after `trueup migrate`.
DO $$
BEGIN
    IF to_regrole('trueup_gateway') IS NULL THEN
        CREATE ROLE trueup_gateway LOGIN PASSWORD 'local-only-gateway';
    END IF;
    IF to_regrole('support') IS NULL THEN
        CREATE ROLE support LOGIN PASSWORD 'local-only-support';
    END IF;
END $$;
SELECT trueup.grant_access('trueup_gateway', 'gateway');
SELECT trueup.grant_access('support', 'operator');
