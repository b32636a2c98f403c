from django.db import models


class Rollup(models.Model):
    """A sum that is too dear to work out for each request. Deleting one loses nothing but a counter's past."""

    name = models.CharField(max_length=40, primary_key=True)
    data = models.TextField()
    refreshed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name
