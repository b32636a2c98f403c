"""The routes of pools, credentials and machines."""
