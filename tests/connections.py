"""The sum of docs/operations.md: how many connections to PostgreSQL an installation can hold."""


def most_connections(replicas, web_workers, each):
    """Beat has none once it has started."""
    processes = (
        2 * web_workers * replicas["web"] + replicas["watch"] + replicas["placement"] + replicas["worker"]
    )
    return processes * each
