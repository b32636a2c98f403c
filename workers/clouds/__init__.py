"""Cloud accounts: their credentials, request budgets, listings and orphans."""
