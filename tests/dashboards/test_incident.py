"""Every panel's query, and the rules, on a real Prometheus."""

from tests.dashboards.incident import staged


async def test_the_dashboards_follow_an_incident(stack, kafka, postgres):
    async with staged(stack, kafka) as incident:
        await incident.healthy()
        await incident.small_troubles()
        await incident.key_rejected()
        await incident.extended()
        await incident.recovered()
        await incident.counters_add_up()
        await incident.grace_and_trials()
        await incident.guard_lost()
        await incident.flooded_partition()
        await incident.figures_held()
        await incident.workers_gone()
        await incident.postgres_gone(postgres)
        await incident.kafka_misconfigured(kafka)
        assert not incident.prometheus.unproven, "no step of the incident checks these queries"
