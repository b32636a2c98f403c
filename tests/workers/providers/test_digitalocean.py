import json
from decimal import Decimal
from pathlib import Path

import httpx
import jsonschema
import pytest

from controlplane.sandbox.digitalocean import routes
from controlplane.sandbox.digitalocean.faults import Fault
from controlplane.sandbox.digitalocean.server import StandIn
from workers.machines.bootstrap.ssh_keys import new_key_pair
from workers.providers import errors
from workers.providers.digitalocean import DigitalOcean
from workers.providers.interface import Access, Launch

pytestmark = pytest.mark.live

SPECIFICATION = Path(__file__).parents[4] / "shared/data/digitalocean/openapi-subset.json"


def connect(stand_in, tag="gpuplane-test", token=None):
    return DigitalOcean(Access({"token": token or stand_in.token}, tag, stand_in.endpoint))


@pytest.fixture
def provider(stand_in):
    return connect(stand_in)


def launch(provider, machine="m-1", size="gpu-h100x1-80gb", **fields):
    key_id = provider.create_key("tor1", machine, new_key_pair()[1])
    image = provider.image("tor1", "gpu-h100x1-base")
    return provider.launch(Launch(machine, "tor1", size, image, "#cloud-config", key_id, **fields))


def ask(stand_in, method, path, **arguments):
    headers = {"Authorization": f"Bearer {stand_in.token}"}
    return httpx.request(method, stand_in.endpoint + path, headers=headers, **arguments)


def test_sizes_are_those_with_gpus_in_the_region_with_their_prices(provider):
    sizes = {size.name: size for size in provider.sizes("tor1")}

    assert "s-1vcpu-1gb" not in sizes
    big = sizes["gpu-h100x8-640gb"]
    assert (big.gpus, big.gpu_vendor, big.gpu_model, big.price_per_hour) == (
        8,
        "nvidia",
        "H100",
        Decimal("23.92"),
    )
    assert provider.sizes("fra1") == []


def test_gpu_droplets_are_listed_although_the_plain_list_hides_them(provider, stand_in):
    launch(provider, "with-gpu")
    launch(provider, "plain", "s-1vcpu-1gb")

    assert [droplet["name"] for droplet in ask(stand_in, "GET", "/v2/droplets").json()["droplets"]] == [
        "plain"
    ]
    assert ask(stand_in, "GET", "/v2/droplets?type=gpus&tag_name=gpuplane-test").status_code == 422
    assert {instance.machine for instance in provider.instances("")} == {"with-gpu", "plain"}


def test_a_droplet_gets_its_tag_and_public_address_late(provider, stand_in, clock):
    new = launch(provider)
    clock.advance(10)
    stand_in.tick()
    later = provider.instance("tor1", new.id)

    assert (new.state, new.tagged, new.address) == ("starting", False, "")
    assert (later.state, later.tagged, later.provider_id) == ("running", True, f"digitalocean://{new.id}")
    assert later.address.startswith("203.0.113.")


def test_a_listing_takes_every_page_or_fails(provider, stand_in, monkeypatch):
    monkeypatch.setattr(routes, "MAX_PAGE_SIZE", 2)
    for number in range(5):
        launch(provider, f"m-{number}")
    assert len(provider.instances("")) == 5

    stand_in.account.faults.requests = [Fault("error", "GET /v2/droplets", skip=2)]
    with pytest.raises(errors.Unavailable):
        provider.instances("")


def test_another_installations_resources_are_not_ours(provider, stand_in, clock):
    other = connect(stand_in, tag="gpuplane-other")
    launch(other, volume_ids=(other.ensure_volume("tor1", "m-1", 0, 10),))
    clock.advance(10)

    assert (provider.keys(""), provider.volumes("")) == ([], [])
    assert [instance.tagged for instance in provider.instances("")] == [False]
    assert [resource.machine for resource in other.keys("") + other.volumes("")] == ["m-1", "m-1"]


def test_asking_for_a_volume_twice_makes_one(provider):
    assert provider.ensure_volume("tor1", "m-1", 0, 10) == provider.ensure_volume("tor1", "m-1", 0, 10)


@pytest.mark.parametrize(
    ("effect", "error", "droplets"),
    [
        ("error", errors.Unavailable, 0),
        ("throttle", errors.Throttled, 0),
        ("lost_reply", errors.Unavailable, 1),
        ("error_after", errors.Unavailable, 1),
    ],
)
def test_a_failed_launch_is_not_repeated(provider, stand_in, effect, error, droplets):
    stand_in.account.faults.requests = [Fault(effect, "POST /v2/droplets")]

    with pytest.raises(error):
        launch(provider)
    assert len(stand_in.account.state.droplets) == droplets


def test_refusals_have_their_types(provider, stand_in):
    volume = provider.ensure_volume("tor1", "m-1", 0, 10)
    instance = launch(provider, volume_ids=(volume,))

    with pytest.raises(errors.Busy, match="attached"):
        provider.delete("tor1", "volume", volume)
    with pytest.raises(errors.Busy, match="pending event"):
        provider.attach_volume("tor1", instance.id, volume)
    with pytest.raises(errors.NotFound):
        provider.delete("tor1", "instance", "1")
    with pytest.raises(errors.Rejected, match="invalid"):
        launch(provider, size="no-such-size")
    with pytest.raises(errors.Unauthorized):
        connect(stand_in, token="wrong").account()
    assert ask(stand_in, "PUT", "/faults", json={"sold_out": True}).status_code == 204
    with pytest.raises(errors.NoCapacity):
        launch(provider)


@pytest.mark.parametrize(("call", "limit"), [(DigitalOcean.account, 250), (lambda cloud: cloud.keys(""), 10)])
def test_the_stand_in_enforces_the_limits_of_a_minute(provider, clock, call, limit):
    for _ in range(limit):
        call(provider)
    clock.advance(20)

    with pytest.raises(errors.Throttled) as throttled:
        call(provider)
    assert 40 <= throttled.value.retry_after <= 41
    clock.advance(throttled.value.retry_after)
    call(provider)


def test_the_request_budget_is_inside_both_rate_limits():
    budget = DigitalOcean.budget

    assert budget.burst + budget.per_second * 60 < 250
    assert budget.burst + budget.per_second * 3600 < 5000


def test_the_stand_in_resumes_from_its_folder(tmp_path):
    with StandIn("token", folder=tmp_path) as first:
        instance = launch(connect(first))
    with StandIn("token", folder=tmp_path) as second:
        assert [found.id for found in connect(second).instances("")] == [instance.id]
        assert launch(connect(second), "m-2").id != instance.id


def test_requests_and_answers_follow_digitaloceans_specification(provider, stand_in, clock, monkeypatch):
    if not SPECIFICATION.exists():
        pytest.skip("DigitalOcean's OpenAPI specification is not beside this checkout")
    exchanges, handle = [], stand_in.handle

    def recording(method, target, authorization, body):
        reply = handle(method, target, authorization, body)
        exchanges.append((method.lower(), httpx.URL(target), body, reply))
        return reply

    monkeypatch.setattr(stand_in, "handle", recording)
    monkeypatch.setattr(routes, "MAX_PAGE_SIZE", 2)
    use_every_route(provider, stand_in, clock)

    paths, seen = json.loads(SPECIFICATION.read_text())["paths"], set()
    for method, url, body, (status, answer, headers) in exchanges:
        [path] = [path for path in paths if is_route(path, url.path)]
        operation = paths[path][method]
        response = operation["responses"][str(status)]
        seen.add((method, path))
        assert set(url.params) <= {parameter["name"] for parameter in operation.get("parameters", ())}
        assert set(response["headers"]) <= {*headers, "content-type"}
        for content, described in (
            (body and json.loads(body), operation.get("requestBody")),
            (answer, response),
        ):
            if content:
                schema = with_nulls(described["content"]["application/json"]["schema"])
                jsonschema.Draft4Validator(schema).validate(content)
    unused = {(method, path) for path in paths for method in paths[path]} - seen
    assert unused == {("get", "/v2/actions/{action_id}")}


def use_every_route(provider, stand_in, clock):
    provider.account(), provider.regions(), provider.sizes("tor1")
    volume = provider.ensure_volume("tor1", "m-1", 0, 10)
    instance = launch(provider, options={"vpc_uuid": "760e09ef-dc84-11e8-981e-3cfdfeaae000"})
    clock.advance(10), stand_in.tick()
    provider.attach_volume("tor1", instance.id, volume)
    provider.instances(""), provider.volumes(""), provider.find_key("tor1", "m-2", new_key_pair()[1])
    for kind, resource in (("instance", instance.id), ("volume", volume), ("key", provider.keys("")[0].id)):
        assert provider.exists("tor1", kind, resource)
        provider.delete("tor1", kind, resource)
        clock.advance(10), stand_in.tick()
        assert not provider.exists("tor1", kind, resource)
    stand_in.account.faults.requests = [Fault("throttle"), Fault("error")]
    for _ in range(2):
        with pytest.raises(errors.ProviderError):
            provider.account()


def is_route(template, path):
    wanted, parts = template.split("/"), path.split("/")
    return len(wanted) == len(parts) and all(a == b or "{" in a for a, b in zip(wanted, parts, strict=True))


def with_nulls(schema):
    """JSON Schema has no `nullable`, which OpenAPI 3.0 also uses beside `allOf`."""
    if isinstance(schema, list):
        return [with_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: with_nulls(value) for key, value in schema.items()}
    nullable = any(part.get("nullable") for part in [schema, *schema.get("allOf", ())])
    return {"anyOf": [{"type": "null"}, converted]} if nullable else converted


def test_a_token_that_may_not_read_the_vpc_is_told_the_scope(provider, stand_in):
    stand_in.account.faults.token_lacks_vpc_read = True
    launch(provider, "default-vpc", options={"vpc_uuid": ""})

    with pytest.raises(errors.Unauthorized, match="scope vpc:read"):
        launch(provider, options={"vpc_uuid": "760e09ef-dc84-11e8-981e-3cfdfeaae000"})
