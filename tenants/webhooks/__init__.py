"""Webhook endpoints, and their rules. `tenants.delivery` posts to them."""
