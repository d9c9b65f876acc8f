"""An ordinary day at a small seller, with something on each page."""

import time

ROLE = "support_1"


async def set_up(desk):
    stack, account, sql = desk.stack, desk.account, desk.sql
    await sql.execute(f"""
        DO $$ BEGIN CREATE ROLE {ROLE} LOGIN PASSWORD '{ROLE}'; EXCEPTION WHEN duplicate_object THEN END $$;
        SELECT trueup.grant_access('{ROLE}', 'operator');
    """)
    await stack.add(*(f"studio-{n}" for n in range(60)), "hooli", "umbrella")
    await stack.add("wayne", status="trialing", trial_end=int(time.time()) + 3 * 86400)
    await stack.add("stark", prices=["price_legacy"])
    desk.customer("cus_QxT4mAcme01", "billing@acme.example", "Acme Ltd", status="active")
    desk.customer("cus_R2dGlobex01", "it@globex.example", "Globex")
    desk.customer("cus_R9kGlobex02", "IT@globex.example", "Globex Corporation", status="active")
    await stack.link("acme", "cus_QxT4mAcme01")
    await stack.link("globex", "cus_R2dGlobex01")
    await stack.start()
    await stack.settle()

    account.sales.buy("cus_QxT4mAcme01", ["price_pack"])
    account.renew_subscription("sub_hooli", fail=True)
    account.update_subscription("sub_R9kGlobex02", quantity=2)
    await stack.settle()
    await sql.execute("UPDATE trueup.unread SET due_at = now()")
    await sql.execute("""
        SELECT trueup.start_trial('initech', 'team'), trueup.consume('acme', 'tokens', 8400);
        SELECT trueup.consume('globex', 'tokens', 100);
        INSERT INTO projects SELECT 'acme' FROM generate_series(1, 62);
        INSERT INTO projects SELECT 'globex' FROM generate_series(1, 3);
        SELECT trueup.settle('soylent', 'tokens', 'a job', 140);
    """)
    support = await stack.connect(f"postgresql://{ROLE}:{ROLE}@{stack.url.rpartition('@')[2]}")
    await support.execute("""
        SELECT trueup.adjust('acme', '{"members": 40}', 'Ticket 4182: ten more for a workshop', now() + '30 days');
        SELECT trueup.add_credits('acme', 'tokens', 2000, 'ticket-4207', 'Ticket 4207: a failed export');
    """)
    await stack.settle()
