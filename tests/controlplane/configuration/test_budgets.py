import pytest
import yaml
from django.core.management import CommandError

from gpus.models import Budget
from tests.billed import BudgetFactory
from tests.factories import TenantFactory

FILE = "budgets:\n  - {tenant: acme, period: month, action: block, amount: 200, thresholds: [50, 90]}\n"


def test_only_the_hosters_monthly_budgets_are_configuration(apply, export):
    tenant = TenantFactory(name="acme")
    others = [
        BudgetFactory(tenant=tenant, action="block", **e)
        for e in ({"period": "prepaid"}, {"set_by_tenant": True})
    ]

    assert apply(FILE).endswith("Created 1 and changed 0.\n")
    assert 'amount: "200.00" -> "300.00"' in apply(FILE.replace("200", "300"))
    assert yaml.safe_load(export())["budgets"] == [
        {"tenant": "acme", "amount": "300.00", "period": "month", "action": "block", "thresholds": [50, 90]}
    ]
    assert "amount" not in apply(export())
    assert {Budget.objects.get(pk=each.pk).amount for each in others} == {1_000_000}
    with pytest.raises(CommandError, match="period: A file can have only month here"):
        apply(FILE.replace("month", "prepaid"))
    with pytest.raises(CommandError, match="It is spent already"):
        apply(FILE.replace("block", "stop").replace("200", "0"))
