from gpus.models import Adjustment, Budget, Incident, Statement
from tenants.models import Tenant


def cases(rows):
    tenant = rows[Tenant].pk
    return {
        (Statement, "close"): ({}, "with 1 statement for -5.00 USD"),
        (Adjustment, "add"): ({"tenant": tenant, "amount": "-12.5", "description": "Sorry"}, "-12.50 USD"),
        (Adjustment, "delete"): ({}, "Deleted."),
        (Incident, "credit"): ({}, "Nothing is left to credit"),
        (Budget, "add"): (
            {"tenant": tenant, "amount": 0, "period": "month", "action": "block"},
            "spent already",
        ),
        (Budget, "edit"): ({"thresholds": "90%, 50"}, "50%, 90%"),
        (Budget, "top_up"): ({"amount": "25"}, "1,000,025.00 USD"),
        (Budget, "delete"): ({}, "Deleted."),
    }
