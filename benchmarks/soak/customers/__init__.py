"""What tenants do. Each looks before it acts, as people do."""
