"""The hoster's console: Django's admin, with pages that write only through the service functions."""
