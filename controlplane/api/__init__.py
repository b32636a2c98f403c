"""The router, and the routes that span the apps."""
