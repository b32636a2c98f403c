from tenants.models import Tenant, Webhook


def cases(rows):
    return {
        (Webhook, "add"): ({"tenant": rows[Tenant].pk, "url": "https://hooks.invalid/new"}, "whsec_"),
        (Webhook, "edit"): ({"reasons": "Placed, Lost"}, "Changed reasons."),
        (Webhook, "test"): ({}, "The test is queued."),
        (Webhook, "redeliver"): ({}, "There was nothing to send again."),
        (Webhook, "rotate"): ({}, "whsec_"),
        (Webhook, "enable"): ({}, "Turned on."),
        (Webhook, "disable"): ({}, "Its events wait until it is turned on."),
        (Webhook, "delete"): ({}, "Nothing here yet"),
    }
