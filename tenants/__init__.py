"""Tenants, their tokens and the event timeline, and the API base that scopes everything to them."""
