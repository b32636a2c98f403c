"""A statement as CSV, and as FOCUS 1.2."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.api import answer, refusal
from tests.factories import EarningFactory, TenantFactory, UsageFactory

JANUARY, FEBRUARY = (datetime(2025, month, 10, tzinfo=UTC) for month in (1, 2))
NEVER_NULL = (
    *("BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodStart"),
    *("BillingPeriodEnd", "ChargeCategory", "ChargeDescription", "ChargePeriodStart", "ChargePeriodEnd"),
    *("ContractedCost", "EffectiveCost", "InvoiceIssuerName", "ListCost", "ProviderName", "PublisherName"),
    *("ServiceCategory", "ServiceName"),
)


def rows_of(response):
    assert (response.status_code, response["Content-Type"]) == (200, "text/csv; charset=utf-8")
    return list(csv.DictReader(io.StringIO(response.getvalue().decode())))


@pytest.fixture
def statement(hoster, settings):
    """February's, with a line of each type."""
    settings.GPUPLANE_HOSTER_NAME = "Example Hosting"
    tenant = TenantFactory(name="acme", external_id="007")
    answer(hoster.post("statements/close", month="2025-01"))
    UsageFactory(tenant=tenant, started_at=JANUARY, kind="held")
    UsageFactory(
        tenant=tenant, started_at=FEBRUARY, kind="spot", hours=1 / 3, price_per_gpu_hour=Decimal("1.01")
    )
    EarningFactory(tenant=tenant, started_at=FEBRUARY)
    hoster.create("adjustments", tenant="acme", amount="-1", description='=HYPERLINK("x"), für')
    hoster.create("adjustments", tenant="acme", amount="5", description="Setup")
    return answer(hoster.post("statements/close", month="2025-02"))["results"][0]


def test_the_csv_has_a_row_for_each_line_and_keeps_text_from_running(hoster, statement):
    rows = rows_of(hoster.get(f"statements/{statement['id']}/export"))

    assert [(row["type"], row["amount"]) for row in rows] == [
        (e["type"], e["amount"]) for e in statement["lines"]
    ]
    assert sum(Decimal(row["amount"]) for row in rows) == Decimal(statement["total"]) == Decimal("5.84")
    assert (rows[3]["description"], rows[3]["external_id"]) == ('\'=HYPERLINK("x"), für', "'007")
    assert rows_of(hoster.get("statements/export", month="2025-02")) == rows
    assert rows_of(hoster.get("statements/export", month="2025-01")) == []


def test_the_focus_export_keeps_the_specifications_rules(hoster, statement):
    rows = rows_of(hoster.get(f"statements/{statement['id']}/export", layout="focus"))

    assert all(row[column] for row in rows for column in NEVER_NULL)
    assert [(row["ChargeCategory"], row["ChargeClass"], row["BilledCost"]) for row in rows] == [
        ("Usage", "", "0.34"),
        ("Credit", "", "-0.50"),
        ("Usage", "Correction", "2.00"),
        ("Credit", "", "-1.00"),
        ("Adjustment", "", "5.00"),
    ]
    assert (rows[2]["ChargePeriodStart"], rows[2]["BillingPeriodEnd"]) == (
        "2025-01-01T00:00:00Z",
        "2025-03-01T00:00:00Z",
    )
    assert (rows[0]["PricingCategory"], rows[0]["ProviderName"]) == ("Dynamic", "Example Hosting")
    for row in rows:
        if row["ChargeCategory"] == "Usage":
            assert Decimal(row["PricingQuantity"]) * Decimal(row["ListUnitPrice"]) == Decimal(row["ListCost"])
        else:
            assert (row["ConsumedQuantity"], row["EffectiveCost"]) == ("", row["BilledCost"])


@pytest.mark.parametrize("query", [{"layout": "pdf"}, {"format": "focus"}])
def test_an_unknown_layout_is_refused(hoster, statement, query):
    for path in (f"statements/{statement['id']}/export", "statements/export"):
        assert refusal(hoster.get(path, **query))[::2] == (400, *query)
