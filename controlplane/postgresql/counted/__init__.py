"""The same backend, with django-prometheus counting its connections and queries."""
