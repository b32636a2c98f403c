from functools import cached_property
from typing import Any

from django_prometheus.db.backends.postgresql import base as prometheus

from controlplane.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper, prometheus.DatabaseWrapper):
    def get_connection_params(self) -> dict[str, Any]:
        return self._connection_params

    @cached_property
    def _connection_params(self) -> dict[str, Any]:
        # django-prometheus defines a class at each call, and every statement would make one.
        return super().get_connection_params()
