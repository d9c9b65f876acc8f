from dataclasses import asdict

from django.db import connection
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from reports.models import Project
from reports.trueup import Trueup


@require_POST
def add_project(request: HttpRequest, workspace: str) -> JsonResponse:
    # No count is needed: the guard refuses one too many.
    project = Project.objects.create(workspace=workspace, name=request.POST.get("name", "Untitled"))
    return JsonResponse({"id": project.id}, status=201)


@require_POST
def export(request: HttpRequest, workspace: str, project_id: int) -> JsonResponse:
    # A repeated key costs nothing, so it is tied to what was asked for.
    retry = request.headers.get("Idempotency-Key")
    usage = Trueup(connection).consume(workspace, "exports", key=f"{project_id} {retry[:200]}" if retry else None)
    project = get_object_or_404(Project, workspace=workspace, id=project_id)
    return JsonResponse({"name": project.name, "usage": asdict(usage)})


urlpatterns = [
    path("<slug:workspace>/projects", add_project),
    path("<slug:workspace>/projects/<int:project_id>/export", export),
]
