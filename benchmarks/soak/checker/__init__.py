"""The checker. It reads the cluster, the database and the cloud by itself, and imports nothing of the product."""
