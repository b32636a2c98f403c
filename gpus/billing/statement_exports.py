"""Statements as CSV: plain, or in the layout of FOCUS 1.2."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.http import StreamingHttpResponse

from core import money
from gpus.billing import exports
from gpus.billing.exports import text
from gpus.domain.months import Month
from gpus.domain.phases import UsageKind
from gpus.domain.statement_lines import Line, LineType
from gpus.models import Statement

COLUMNS = (
    *("statement_id", "month", "tenant", "tenant_id", "external_id", "type", "description", "gpu_class"),
    *("kind", "gpu_hours", "price_per_gpu_hour", "amount", "currency", "corrects"),
)
FOCUS_COLUMNS = (
    *("BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodEnd"),
    *("BillingPeriodStart", "CapacityReservationId", "CapacityReservationStatus", "ChargeCategory"),
    *("ChargeClass", "ChargeDescription", "ChargeFrequency", "ChargePeriodEnd", "ChargePeriodStart"),
    *("ConsumedQuantity", "ConsumedUnit", "ContractedCost", "ContractedUnitPrice", "EffectiveCost"),
    *("InvoiceId", "InvoiceIssuerName", "ListCost", "ListUnitPrice", "PricingCategory", "PricingQuantity"),
    *("PricingUnit", "ProviderName", "PublisherName", "ResourceId", "ResourceName", "ResourceType"),
    *("ServiceCategory", "ServiceName", "ServiceSubcategory", "SkuId", "SkuMeter", "SkuPriceDetails"),
    *("SkuPriceId", "x_ExternalId", "x_Kind"),
)
LAYOUTS = ("csv", "focus")
UNIT = "GPU-Hours"

Cells = dict[str, Any]


def download(statements: Iterable[Statement], layout: str, picked: Iterable[str]) -> StreamingHttpResponse:
    """One row for each line, so a column's sum is the total. What was `picked` names the file."""
    columns, cells_of = (FOCUS_COLUMNS, _focus) if layout == "focus" else (COLUMNS, _plain)

    def rows() -> Iterator[tuple[Any, ...]]:
        for statement in statements:
            for line in statement.lines:
                cells = cells_of(statement, line)
                yield tuple(_cell(cells.get(column)) for column in columns)

    return exports.attachment(columns, rows(), ["statement", *picked, *["focus"] * (layout == "focus")])


def _plain(statement: Statement, line: Line) -> Cells:
    rate = line.rate
    return {
        "statement_id": statement.pk,
        "month": statement.month,
        "tenant": text(statement.tenant_name),
        "tenant_id": statement.tenant_id,
        "external_id": text(statement.external_id),
        "type": line.type,
        "description": text(line.description),
        "gpu_class": rate and text(rate.gpu_class),
        "kind": rate and rate.kind,
        "gpu_hours": line.gpu_hours,
        "price_per_gpu_hour": money.exact(rate.price) if rate and rate.price is not None else None,
        "amount": line.amount,
        "currency": statement.currency,
        "corrects": line.corrects,
    }


def _focus(statement: Statement, line: Line) -> Cells:
    charged_for = Month.parse(line.corrects or statement.month)
    category = "Adjustment" if line.type == LineType.ADJUSTMENT else "Credit"
    cells = {
        **dict.fromkeys(("BilledCost", "EffectiveCost", "ContractedCost", "ListCost"), line.amount),
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), text(statement.issuer)),
        "BillingAccountId": statement.tenant_id,
        "BillingAccountName": text(statement.tenant_name),
        "BillingCurrency": statement.currency,
        "BillingPeriodStart": statement.period.start,
        "BillingPeriodEnd": statement.period.end,
        "ChargePeriodStart": charged_for.start,
        "ChargePeriodEnd": charged_for.end,
        "ChargeCategory": category,
        "ChargeClass": line.corrects and "Correction",
        "ChargeDescription": text(line.description),
        "ChargeFrequency": "Usage-Based" if line.rate else "One-Time",
        "InvoiceId": statement.pk,
        "ServiceCategory": "Compute",
        "ServiceSubcategory": "Other (Compute)",
        "ServiceName": "GPUs",
        "x_ExternalId": text(statement.external_id),
    }
    return cells | _focus_usage(line)


def _focus_usage(line: Line) -> Cells:
    rate, hours = line.rate, line.gpu_hours
    if rate is None or rate.is_earning or rate.price is None or hours is None:
        return {}
    price = money.exact(rate.price)
    return {
        "ChargeCategory": "Usage",
        **dict.fromkeys(("ConsumedQuantity", "PricingQuantity"), hours),
        **dict.fromkeys(("ConsumedUnit", "PricingUnit"), UNIT),
        **dict.fromkeys(("ContractedUnitPrice", "ListUnitPrice"), price),
        # FOCUS wants these to be the exact product. Only what is billed is rounded.
        **dict.fromkeys(("ContractedCost", "ListCost"), money.exact(hours * rate.price)),
        "PricingCategory": "Dynamic" if rate.kind == UsageKind.SPOT else "Standard",
        "SkuId": text(rate.gpu_class),
        "SkuMeter": "GPU time",
        "SkuPriceId": "/".join(filter(None, (rate.gpu_class, rate.kind, price))),
        "x_Kind": rate.kind,
    }


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    return f"{value:f}" if isinstance(value, Decimal) else value
