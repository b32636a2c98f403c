"""Closing a month in the console, as a hoster goes about it."""

from datetime import timedelta

import pytest
from django.utils import timezone

from clusters.models import PassState
from controlplane import rollups
from controlplane.console.widgets import url, url_of
from gpus.domain.months import Month
from gpus.models import Adjustment, Budget, Statement
from tests import billed, factories
from tests.controlplane.console import signed_in, text_of
from tests.controlplane.console.forms import agree, opened, submit, words_of


@pytest.fixture
def month():
    return Month.of(timezone.now()).previous


@pytest.fixture
def tenant(db, month):
    tenant = factories.TenantFactory(name="acme", external_id="C-1")
    factories.UsageFactory(tenant=tenant, started_at=month.start, hours=10)
    return tenant


def test_the_overview_says_what_blocks_a_month_and_the_form_gets_past_each(tenant, month):
    clerk = signed_in("billing")
    rollups.refresh()
    assert "Ready to close" in text_of(clerk, "/admin/")
    factories.ClusterFactory(name="east")
    PassState.objects.update(succeeded_at=month.end - timedelta(hours=1))
    factories.UsageFactory(tenant=tenant, started_at=month.start, gpu_class="l4", price_per_gpu_hour=None)

    rollups.refresh()
    overview = words_of(clerk.get("/admin/"))
    refused = submit(clerk, url(Statement, "close"), price_of_l4="0.5")
    closed = submit(clerk, url(Statement, "close"), price_of_l4="0.5", force="on")

    assert "The cluster east is settled only until" in overview and "Time of l4 has no price" in overview
    assert "Wait for that, or close by force" in refused.text
    assert f"Closed {month.name}, with 1 statement for 20.50 USD." in closed.text
    assert month.name not in words_of(clerk.get("/admin/"))


def test_a_month_is_not_closed_with_other_totals_than_were_shown(tenant):
    form = opened(signed_in("billing"), url(Statement, "close"))
    billed.AdjustmentFactory(tenant=tenant)

    assert "15.00 USD" in form.send().text
    assert not Statement.objects.exists()


def test_a_tenant_reads_and_exports_its_statement_and_no_other(tenant, month):
    factories.UsageFactory(tenant=factories.TenantFactory(name="globex"), started_at=month.start)
    billed.AdjustmentFactory(tenant=tenant, description="<b>Sorry</b>")
    member = signed_in("tenant-billing", tenant)
    preview = text_of(member, url(Statement, "preview"), month=str(month))
    submit(signed_in("billing"), url(Statement, "close"))
    own, other = Statement.objects.order_by("tenant_name")

    for page in (preview, text_of(member, url_of(own))):
        assert "15.00 USD" in page and "&lt;b&gt;Sorry" in page and "globex" not in page
    for query in ({}, {"statement": own.pk}, {"month": month, "layout": "focus"}):
        exported = member.get(url(Statement, "export", **query)).getvalue().decode()
        assert (exported.count("acme"), exported.count("globex")) == (2, 0)
    assert member.get(url(Statement, "export", statement=other.pk)).status_code == 404


def test_an_incidents_credit_is_shown_and_then_booked(tenant, month):
    record = factories.UsageFactory(tenant=tenant, started_at=month.start, workload="Pod/acme/job", hours=3)
    stay = factories.AffectedDeviceFactory(tenant=tenant, device_id=record.device_id, started_at=month.start)
    form = opened(signed_in("billing"), url_of(stay.incident, "credit"))

    assert "6.00 USD" in form.response.text
    assert "Booked 1 credit." in form.send().text
    assert Adjustment.objects.get().amount == -6


def test_an_incident_says_why_its_credit_cannot_be_booked_yet(tenant, month):
    recently = timezone.now() - timedelta(minutes=1)
    record = factories.UsageFactory(
        tenant=tenant, started_at=recently, ended_at=None, workload="Pod/acme/job"
    )
    stay = factories.AffectedDeviceFactory(tenant=tenant, device_id=record.device_id, started_at=recently)
    PassState.objects.update(succeeded_at=timezone.now())

    page = text_of(signed_in("billing"), url_of(stay.incident))

    assert "settled only until" in page and "still runs" in page and "Book the credit" not in page
    assert "settled only" not in text_of(signed_in("tenant-owner", tenant), url_of(stay.incident))


def test_both_overviews_point_out_a_budget_near_its_end(tenant):
    budget = billed.BudgetFactory(tenant=tenant, amount=100, period="prepaid", warned_at_percent=80)
    billed.AdjustmentFactory(tenant=tenant, amount=85)

    for client in (signed_in("operator"), signed_in("tenant-owner", tenant)):
        assert f"Budget low{budget} 15.00 USD of 100.00 USD is left." in words_of(client.get("/admin/"))


def test_a_budget_that_would_stop_work_at_once_is_set_only_once_that_is_agreed(tenant):
    clerk = signed_in("billing")
    asked = submit(clerk, url(Budget, "add"), tenant=tenant.pk, amount=0, period="month", action="stop")

    assert "holds are released" in asked.text and not Budget.objects.exists()
    agree(clerk, asked)
    assert (Budget.objects.get().is_spent, Budget.objects.get().thresholds) == (True, [80])


def test_a_childs_overview_says_that_its_parents_budget_is_spent(tenant):
    billed.BudgetFactory(tenant=tenant, amount=0, action="block")
    member = signed_in("tenant-member", factories.TenantFactory(name="labs", parent=tenant))

    assert "The monthly budget of a parent tenant is spent" in text_of(member, "/admin/")
