from django.db import models


class Project(models.Model):
    workspace = models.CharField(max_length=100, db_index=True)
    name = models.TextField()
    archived = models.BooleanField(default=False)
