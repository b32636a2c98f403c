"""A pass: snapshot, decide, commit the ledger, then write the cluster. The next finishes what a crash left."""
