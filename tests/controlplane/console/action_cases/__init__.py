"""For each action: what to type over the form's own values, and what the page that follows says."""

from tests.controlplane.console.action_cases import billing, catalogue, customers, fleet, pools, vms, webhooks


def cases(rows):
    return (
        fleet.cases(rows)
        | catalogue.cases(rows)
        | pools.cases(rows)
        | customers.cases(rows)
        | billing.cases(rows)
        | vms.cases(rows)
        | webhooks.cases(rows)
    )
