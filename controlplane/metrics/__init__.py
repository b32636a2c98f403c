"""Prometheus metrics. Celery's processes export nothing, so what they do is read from the database."""
