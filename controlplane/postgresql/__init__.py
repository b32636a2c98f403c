"""Django's PostgreSQL backend, made to need few connections and to keep no state in a session."""
