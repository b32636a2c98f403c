"""Machine pools: cloud machines, bought, joined to a cluster and given back."""
