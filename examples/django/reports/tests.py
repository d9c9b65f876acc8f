from django.db import connection
from django.test import TestCase

from reports.models import Project


class PlanTests(TestCase):
    def setUp(self):
        self.project = Project.objects.create(workspace="acme", name="First")

    def add_project(self):
        return self.client.post("/acme/projects", {"name": "Another"})

    def export(self, project_id=None, **headers):
        return self.client.post(f"/acme/projects/{project_id or self.project.id}/export", headers=headers)

    def test_one_project_too_many_is_refused_until_one_is_archived(self):
        assert self.add_project().status_code == 201
        refused = self.add_project()
        assert (refused.status_code, refused.json()["error"]) == (402, "the free plan allows 2 projects")
        Project.objects.filter(name="First").update(archived=True)
        assert self.add_project().status_code == 201

    def test_exports_stop_at_the_quota(self):
        assert [self.export().json()["usage"]["used"] for _ in range(3)] == [1, 2, 3]
        refused = self.export()
        assert (refused.status_code, refused.json()["resource"]) == (402, "exports")
        assert refused.json()["resets_at"].endswith("-01T00:00:00Z")

    def test_a_request_that_fails_or_is_repeated_costs_nothing(self):
        assert self.export(project_id=self.project.id + 1).status_code == 404
        assert [self.export(Idempotency_Key="one").json()["usage"]["used"] for _ in range(2)] == [1, 1]

    def test_a_paid_plan_allows_more(self):
        with connection.cursor() as cursor:
            cursor.execute("SELECT trueup.grant_plan('acme', 'team', 'a test')")
        assert {self.add_project().status_code for _ in range(5)} == {201}
        assert {self.export().status_code for _ in range(5)} == {200}
