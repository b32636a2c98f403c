"""Every action, for every role. Those that reach a cluster succeed in test_cluster_actions.py."""

import re

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import User

from clusters.models import Cluster, Kubeconfig, Namespace
from controlplane.console import fields
from controlplane.console.widgets import url, url_of
from gpus.models import Adjustment, Budget, GPUClass, GPUDevice, Incident, Node, Price, Reservation, Statement
from tenants import tokens
from tenants.models import Event, Member, Tenant, Token, Webhook
from tests import factories
from tests.api import changing_nothing
from tests.controlplane.console import PAGES, ROLES, one_of_everything, signed_in, tally, text_of
from tests.controlplane.console.action_cases import cases
from tests.controlplane.console.forms import path_to, submit, undone_afterwards, words_of
from workers.models import VM, CloudCredential, MachinePool, SSHKey, WorkerPool

MEMBER_MAY = {
    *((GPUDevice, verb) for verb in ("add", "edit", "share", "lend", "hold", "release")),
    *((Reservation, verb) for verb in ("add", "extend", "overflow", "lend", "release", "delete")),
    *((WorkerPool, verb) for verb in ("add", "edit", "scale", "delete")),
    *((VM, verb) for verb in ("add", "start", "stop", "restart", "resize", "keep", "delete")),
    *((model, verb) for model in (Token, SSHKey) for verb in ("add", "delete")),
    *(
        (Webhook, verb)
        for verb in ("add", "edit", "test", "redeliver", "rotate", "enable", "disable", "delete")
    ),
    *((Namespace, "kubeconfig"), (Kubeconfig, "delete")),
}
OF_BUDGETS = {(Budget, verb) for verb in ("add", "edit", "top_up", "delete")}
OWNER_MAY = MEMBER_MAY | OF_BUDGETS | {(Member, verb) for verb in ("add", "invite", "edit", "delete")}
BILLING_MAY = {
    *OF_BUDGETS,
    (Statement, "close"),
    (Adjustment, "add"),
    (Adjustment, "delete"),
    (Incident, "credit"),
    (Price, "add"),
    (Price, "edit"),
    (Price, "delete"),
    (GPUClass, "price"),
}
EVERY_ACTION = [(model, kind) for model, page in PAGES.items() for kind in page.verbs]


def may(role, model, verb):
    return {
        "superuser": True,
        "operator": model not in (User, AccessAttempt),
        "billing": (model, verb) in BILLING_MAY,
        "viewer": False,
        "member": (model, verb) in MEMBER_MAY | OF_BUDGETS,
        "tenant-owner": (model, verb) in OWNER_MAY,
        "tenant-member": (model, verb) in MEMBER_MAY,
        "tenant-viewer": False,
        "tenant-billing": False,
    }[role]


@pytest.fixture
def spare_node(rows):
    factories.NodeFactory(cluster=rows[Cluster], name="spare", gpus={"acme-class": tally(free=8)})


@pytest.mark.usefixtures("spare_node")
@pytest.mark.parametrize("role", ROLES)
def test_a_role_does_what_it_may_and_changes_nothing_else(role, rows):
    client, expected, unexpected = signed_in(role, rows[Tenant]), cases(rows), {}
    assert expected.keys() == {(model, kind.verb) for model, kind in EVERY_ACTION}
    with changing_nothing():
        for model, kind in EVERY_ACTION:
            path, (typed, said) = path_to(rows, model, kind), expected[model, kind.verb]
            if may(role, model, kind.verb):
                with undone_afterwards():
                    if said not in (response := submit(client, path, **typed)).text:
                        unexpected[path] = words_of(response)
                continue
            assert client.post(path, typed).status_code == 403, path
            if kind.in_bulk:
                chosen = {"selected": rows[model].pk, "confirmed": ""}
                assert client.post(url(model, f"{kind.verb}_all"), chosen).status_code == 403
    assert not unexpected, unexpected


@pytest.mark.usefixtures("spare_node")
def test_opening_a_form_changes_nothing_and_nonsense_in_it_is_no_crash(superuser, rows):
    expected = cases(rows)
    with changing_nothing():
        for model, kind in EVERY_ACTION:
            path = path_to(rows, model, kind)
            # An empty endpoint means the real cloud.
            names = superuser.get(path).context["form"].fields.keys() - {"endpoint"}
            for nonsense in ("", "9" * 40, "[1]", "\0") if names else ():
                with undone_afterwards():
                    typed = expected[model, kind.verb][0] | dict.fromkeys(names, nonsense)
                    assert superuser.post(path, typed).status_code in (200, 302), path


def test_a_change_is_an_event_that_names_the_user(operator, rows):
    submit(operator, url_of(rows[Tenant], "suspend"))
    assert Event.objects.get(reason="Suspended").actor == "user operator"


def test_a_refusal_is_shown_on_its_field_and_keeps_what_was_typed(operator, rows):
    order = {"tenant": rows[Tenant].pk, "gpu_class": rows[GPUClass].pk, "name": "acme-hold", "count": 3}
    with changing_nothing():
        form = submit(operator, url(GPUDevice, "add"), **order).context["form"]
    assert form.errors == {"name": ["The tenant already has a device named acme-hold."]}
    assert form["count"].value() == "3"


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("a: [", "not valid YAML"),
        ("- a", "must be a map"),
        ("a: b\na: c", "Line 2: The key 'a' is already on line 1"),
        ("a: b\n---\nc: d", "Line 3: This starts a second document"),
        ('a: "\\0"', "NUL character"),
        ("a: .nan", "not a label value"),
        ("not a key: b", "not a key"),
    ],
)
def test_bad_yaml_is_refused_with_its_cause(typed, said, operator, rows):
    form = submit(operator, url_of(rows[GPUClass], "edit"), node_selector=typed).context["form"]
    assert said in form.errors["node_selector"][0]


def test_yaml_that_is_pasted_from_a_manifest_stays_what_was_typed(operator, rows):
    typed = {
        "node_selector": "    rack: 010\r\n    shared: no\r\n",
        "tolerations": "- {key: driver, value: 1.10, effect: NoExecute, tolerationSeconds: 30}",
    }
    gpu_class = factories.GPUClassFactory()
    submit(operator, url_of(gpu_class, "edit"), **typed)
    submit(operator, url_of(gpu_class, "edit"), max_count=2)

    gpu_class.refresh_from_db()
    assert (gpu_class.max_count, gpu_class.node_selector) == (2, {"rack": "010", "shared": "no"})
    assert gpu_class.tolerations == [
        {"key": "driver", "value": "1.10", "effect": "NoExecute", "tolerationSeconds": 30}
    ]


@pytest.mark.parametrize("name", fields.EXAMPLES)
def test_the_example_in_an_empty_field_is_valid(name):
    model = next(model for model in (GPUClass, WorkerPool, MachinePool) if hasattr(model, name))
    assert fields.of_model(model, [name])[name].clean(fields.EXAMPLES[name])


def test_a_price_has_no_trailing_zeros_in_its_form_or_its_event(operator, rows):
    submit(operator, url_of(rows[GPUClass], "price"), price_per_gpu_hour="2.900000")
    assert 'value="2.90"' in text_of(operator, url_of(rows[GPUClass], "price"))
    assert "price per GPU-hour to 2.90." in text_of(operator, url_of(rows[GPUClass]))


def test_a_secret_does_not_come_back_with_a_refused_form(superuser, rows, caplog):
    forms = {
        url(Cluster, "add"): {"name": "west", "kubeconfig": "token: s3cret"},
        url(CloudCredential, "add"): {"name": "Bad Name", "provider": "digitalocean", "token": "s3cret"},
        url(User, "add"): {"username": "dana", "password": "s3cret"},
        url_of(rows[WorkerPool], "edit"): {"env": "KEY: s3cret", "replicas": -1},
    }
    for path, typed in forms.items():
        response = submit(superuser, path, **typed)
        assert response.context["form"].errors and "s3cret" not in response.text + caplog.text


def test_a_token_is_shown_once_and_works(operator, rows):
    response = submit(operator, url(Token, "add"), name="ci", tenant=rows[Tenant].pk)
    (secret,) = re.findall(rf"{tokens.PREFIX}[\w-]+", response.text)
    assert "no-store" in response["Cache-Control"]
    assert secret not in text_of(operator, url_of(tokens.authenticate(secret))) + text_of(
        operator, url(Event)
    )


def test_a_member_acts_only_for_their_tenant_and_as_a_tenant_could(rows):
    theirs, member = one_of_everything("globex"), signed_in("member", rows[Tenant])
    with changing_nothing():
        assert (
            "tenant"
            in submit(member, url(Token, "add"), name="x", tenant=theirs[Tenant].pk).context["form"].errors
        )
        assert "needs a tenant" in submit(member, url(Token, "add"), name="x", role="hoster", tenant="").text
        assert member.post(url_of(theirs[GPUDevice], "release")).status_code == 404
        member.post(url(GPUDevice, "release_all"), {"selected": theirs[GPUDevice].pk, "confirmed": ""})
        privileged = submit(member, url_of(rows[WorkerPool], "edit"), template="priority_class_name: high")
        assert "Your hoster" in privileged.text


@pytest.mark.django_db(transaction=True)
def test_a_bulk_action_shows_its_effect_first_and_reports_each_refusal(operator, rows):
    own = {"tenant": rows[Tenant], "cluster": rows[Cluster], "gpu_class": rows[GPUClass]}
    running = factories.DeviceFactory(**own, name="running", type="on_demand", attached=True)
    chosen = {"selected": [rows[GPUDevice].pk, running.pk]}
    with changing_nothing():
        assert "goes on sale" in operator.post(url(GPUDevice, "release_all"), chosen).text
    done = operator.post(url(GPUDevice, "release_all"), chosen | {"confirmed": ""}, follow=True).text
    assert "done for 1 of 2" in done and "running: This device ends with its workload" in done
    operator.post(url(GPUDevice, "hold_all"), chosen | {"confirmed": ""})
    assert list(GPUDevice.objects.values_list("name", "type")) == [("running", "held")]


def test_the_stock_bulk_delete_is_gone(superuser, rows):
    with changing_nothing():
        for model, row in rows.items():
            superuser.post(
                url(model), {"action": "delete_selected", "_selected_action": row.pk, "post": "yes"}
            )


def test_a_drain_says_whose_holds_and_workloads_it_touches(operator, rows):
    busy = factories.DeviceFactory(cluster=rows[Cluster], attached=True, node="acme-metal")
    evicted, moved = text_of(operator, url_of(rows[Node], "drain")).split("Idle holds to move")
    assert str(busy.attachment) in evicted and busy.tenant.name in evicted and "acme-hold" not in evicted
    assert "acme-hold" in moved


def test_what_nothing_depends_on_can_be_deleted(operator, rows):
    spare = CloudCredential.objects.create(
        name="spare", provider="ec2", secrets=rows[CloudCredential].secrets
    )
    for row in (factories.TenantFactory(), factories.NamespaceFactory(), factories.ClusterFactory(), spare):
        submit(operator, url_of(row, "delete"))
        assert not type(row).objects.filter(pk=row.pk).exists()
