import pytest

from tenants.models import Event, Token
from tests.api import answer, refusal
from tests.factories import EventFactory, TokenFactory


def test_pages_keep_the_filter_and_skip_nothing_while_rows_come_and_go(acme, hoster):
    made = [TokenFactory(tenant=acme.tenant, name="paged") for _ in range(5)]
    page = hoster.read("tokens", name="paged", page_size=2)
    seen = page["results"]

    Token.objects.filter(pk__in=[made[0].pk, made[1].pk]).delete()
    made += [TokenFactory(tenant=acme.tenant, name="paged"), TokenFactory(name="other")]
    while page["next"]:
        page = answer(hoster.http.get(page["next"]))
        seen += page["results"]

    assert [row["id"] for row in seen] == [str(token.pk) for token in made[:6]]


def test_a_page_has_100_rows_by_default_and_at_most_1000(acme):
    Event.objects.bulk_create(EventFactory.build_batch(1000, tenant=acme.tenant))

    assert len(acme.list("events")) == 100
    first = acme.read("events", page_size=5000)
    last = answer(acme.http.get(first["next"]))
    assert len(first["results"]) == 1000
    assert ([event["object"] for event in last["results"]], last["next"]) == (["token/ci"], None)


@pytest.mark.parametrize("query", [{"page_size": 0}, {"page_size": "many"}, {"cursor": "x"}])
def test_a_bad_page_is_named(hoster, query):
    assert refusal(hoster.get("tokens", **query))[::2] == (400, *query)
