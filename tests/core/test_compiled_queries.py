import pytest
from django.db.models import Q

from core.compiled_queries import compiled
from tenants.models import Tenant

pytestmark = pytest.mark.django_db


@compiled
def active(name, parent_id):
    return Tenant.objects.filter(Q(parent=parent_id) | Q(name=name), suspended=False)


def test_a_compiled_query_reads_the_rows_as_they_are_now_with_each_calls_own_arguments():
    acme = Tenant.objects.create(name="acme")
    lab = Tenant.objects.create(name="lab", parent=acme)

    assert active("acme", acme.pk) == [acme, lab]
    assert active("nobody", acme.pk)[0].created_at == lab.created_at
    Tenant.objects.filter(name="acme").update(suspended=True)
    assert active("acme", acme.pk) == [lab]


def test_none_equals_nothing_and_text_stays_text():
    Tenant.objects.create(name="acme")

    assert active(None, None) == []
    assert active("%s' OR name LIKE '%", None) == []


def test_it_takes_any_number_of_arguments_and_can_return_values():
    acme, globex = Tenant.objects.create(name="acme"), Tenant.objects.create(name="globex")
    named = compiled(lambda *names: Tenant.objects.filter(name__in=names).values_list("pk", "suspended"))

    assert named("acme") == [(acme.pk, False)]
    assert named("globex", "acme") == [(acme.pk, False), (globex.pk, False)]
