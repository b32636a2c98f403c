"""Sending what is in the outbox: webhooks and mail. It runs in the default worker, on threads of its own."""
