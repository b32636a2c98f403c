"""What holds for every form: it writes only what was edited, loses nothing, and is safe to send twice."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.contrib.auth.models import User

from clusters.models import Cluster
from controlplane.console import tickets
from controlplane.console.actions import SENT_BEFORE, Edit
from controlplane.console.fields import YAMLField, is_secret
from controlplane.console.widgets import url, url_of
from gpus.models import GPUClass, GPUDevice, Quota, Reservation
from tenants import tokens
from tenants.models import IdempotentRequest, Tenant, Token
from tests.api import changing_nothing
from tests.controlplane.console import PAGES, one_of_everything
from tests.controlplane.console.action_cases import cases
from tests.controlplane.console.forms import Form, agree, opened, path_to, submit, undone_afterwards, words_of
from workers.models import CloudCredential, MachinePool, WorkerPool

EVERY_ACTION = [(model, kind) for model, page in PAGES.items() for kind in page.verbs]
EDITS = [
    (model, kind) for model, kind in EVERY_ACTION if kind.needs_row and (kind.asks or issubclass(kind, Edit))
]
# Valid values for the fields whose type doesn't give one.
OTHER_VALUES = {
    "command": "[sleep]",
    "args": "['60']",
    "env": "OTHER: value",
    "template": "resources: {requests: {cpu: 1}}",
    "node_selector": "rack: b",
    "labels": "rack: b",
    "tolerations": "- {key: rack, operator: Exists}",
    "taints": "- {key: rack, effect: NoSchedule}",
    "volumes": "- {size_gib: 500, mount_path: /data, filesystem: xfs}",
    "exempt_namespaces": "[other]",
    "schedulers": "['system:other']",
    "kubevirt_controller": "system:serviceaccount:other:controller",
    "admission_url": "https://other.invalid",
    "email": "other@example.com",
    "ends_at": f"{datetime.now(UTC) + timedelta(days=30):%F}T00:00",
    "reasons": "Other",
    "scratch_path": "/other",
    "scratch_size": "7Gi",
}


def other_value(bound):
    """Something else to type into that field, or None if there is no other choice."""
    field, value = bound.field, bound.value()
    if bound.name in OTHER_VALUES:
        return OTHER_VALUES[bound.name]
    if isinstance(field, forms.BooleanField):
        return [] if value else "on"
    if isinstance(field, forms.ChoiceField):
        chosen = field.widget.format_value(value)
        return next((str(key) for key, _ in field.choices if key and str(key) not in chosen), None)
    if isinstance(field, forms.DateTimeField):
        return "2098-01-01T00:00"
    if isinstance(field, forms.IntegerField):
        return (value or 0) + 1
    return None if isinstance(field, YAMLField) else "7"


def stored(client, path):
    form = client.get(path).context["form"]
    return {name: repr(form.initial[name]) for name in form.stored}


@pytest.mark.parametrize(("model", "kind"), EDITS, ids=lambda each: each.__name__)
def test_a_stale_form_undoes_nothing(model, kind, superuser, rows):
    one_of_everything("globex")
    GPUDevice.objects.update(for_namespace="acme-space")
    if model is Reservation:
        Reservation.objects.update(phase="Booked", ended_at=None)
    path, typed = path_to(rows, model, kind), cases(rows)[model, kind.verb][0]
    stale, before, tried = opened(superuser, path), stored(superuser, path), []
    for name in before:
        if (other := other_value(stale.response.context["form"][name])) is None:
            continue
        with undone_afterwards():
            sent = stale.send(**{name: other}, ticket=opened(superuser, path).values["ticket"])
            if "Agree, and go ahead" in sent.text:
                agree(superuser, sent)
            if (theirs := stored(superuser, path)[name]) != before[name]:
                mine = {key: value for key, value in typed.items() if key != name}
                assert stale.send(**mine).redirect_chain, name
                assert stored(superuser, path)[name] == theirs, name
                tried.append(name)
    # Only the endpoint of a credential can't be changed without a second cloud.
    assert len(tried) >= len(before) / 2 or model is CloudCredential, before.keys() - tried


def test_saving_an_untouched_form_writes_nothing_and_says_so(superuser, rows):
    GPUDevice.objects.update(expires_at=datetime(2099, 1, 1, 10, 0, 0, 5, UTC))
    GPUClass.objects.update(price_per_gpu_hour=Decimal("2.900000"), node_selector={"rack": "010"})
    with changing_nothing(but=IdempotentRequest):
        for model, kind in EDITS:
            form = opened(superuser, path_to(rows, model, kind))
            if form.response.context["form"].fields.keys() == form.response.context["form"].stored.keys():
                assert "You edited nothing" in form.send().text, kind


def test_a_time_that_the_browser_respells_is_not_an_edit(operator, rows):
    GPUDevice.objects.update(expires_at=datetime(2099, 1, 1, 10, tzinfo=UTC))
    form = opened(operator, url_of(rows[GPUDevice], "edit"))
    GPUDevice.objects.update(expires_at=None)

    form.send(expires_at="2099-01-01T10:00")

    assert GPUDevice.objects.get().expires_at is None


def test_an_unrelated_edit_leaves_a_user_deactivated(superuser, rows):
    form = opened(superuser, url_of(rows[User], "edit"))
    submit(superuser, url_of(rows[User], "edit"), is_active=[])

    form.send(email="dana@example.com")

    rows[User].refresh_from_db()
    assert (rows[User].email, rows[User].is_active) == ("dana@example.com", False)


def test_two_edits_of_one_field_are_a_conflict_that_sending_again_settles(operator, rows):
    form = opened(operator, url_of(rows[WorkerPool], "edit"))
    WorkerPool.objects.update(replicas=5, scratch_path="/theirs")

    with changing_nothing():
        refused = Form(operator, form.send(replicas=2, image="alpine"))

    assert "Someone changed this to 5 after you opened the form" in words_of(refused.response)
    assert [refused.values[name] for name in ("replicas", "image", "scratch_path")] == [
        ["2"],
        ["alpine"],
        ["/theirs"],
    ]
    refused.send()
    assert WorkerPool.objects.values_list("replicas", "image", "scratch_path").get() == (
        2,
        "alpine",
        "/theirs",
    )


def test_making_the_same_edit_as_someone_else_is_no_conflict(operator, rows):
    form = opened(operator, url_of(rows[Quota], "edit"))
    Quota.objects.update(limit=77)
    assert form.send(limit="077").redirect_chain


def test_a_conflict_over_a_secret_does_not_show_it(operator, rows):
    form = opened(operator, url_of(rows[WorkerPool], "edit"))
    submit(operator, url_of(rows[WorkerPool], "edit"), env="KEY: theirs-only")

    text = form.send(env="KEY: mine-only").text

    assert "Someone changed this after" in text and "-only" not in text


def test_a_stale_switch_does_not_switch_back(operator, rows):
    form = opened(operator, url_of(rows[Cluster], "mode"))
    Cluster.objects.update(mode="observe")
    with changing_nothing():
        assert "This changed after you opened the form" in form.send().text


def test_a_typed_environment_outlasts_errors_without_being_shown(operator, rows):
    first = submit(operator, url_of(rows[WorkerPool], "edit"), env="KEY: s3cret", replicas=-1)
    second = Form(operator, first).send(replicas=-2)

    saved = Form(operator, second).send(replicas=2)

    assert "What you typed is kept" in second.text and "s3cret" not in first.text + second.text
    assert "Saved." in saved.text and WorkerPool.objects.get().env == {"KEY": "s3cret"}


def test_an_environment_with_an_error_is_not_dropped_by_the_next_save(operator, rows):
    refused = submit(operator, url_of(rows[WorkerPool], "edit"), env="KEY: [", replicas=2)
    with changing_nothing():
        again = Form(operator, refused).send()
    assert "not valid YAML" in again.text
    Form(operator, again).send(env="KEY: right")
    assert WorkerPool.objects.get().env == {"KEY": "right"}


def test_every_secret_field_is_kept_after_an_error_in_another(superuser, rows):
    kept = set()
    for model, kind in EVERY_ACTION:
        if not kind.needs_row and kind.asks[:1] in (("name",), ("username",)):
            form = opened(superuser, path_to(rows, model, kind))
            secrets = {
                name for name, field in form.response.context["form"].fields.items() if is_secret(field)
            }
            again = Form(superuser, form.send(**dict.fromkeys(secrets, "a: s3cret"))).send()
            assert {again.context["form"].data[name] for name in secrets} <= {"a: s3cret"}
            assert "s3cret" not in again.text
            kept |= secrets
    assert kept >= {"kubeconfig", "token", "password"}


def test_a_kept_secret_is_of_no_use_in_another_session(operator, superuser, rows):
    path = url_of(rows[WorkerPool], "edit")
    kept = Form(operator, submit(operator, path, env="KEY: s3cret", replicas=-1)).values["kept"]
    for sent in (kept, "nonsense"):
        with changing_nothing():
            assert "Type it again" in submit(superuser, path, kept=sent).text


def test_no_form_does_anything_when_it_is_sent_again(superuser, rows):
    expected, repeated = cases(rows), set()
    for model, kind in EVERY_ACTION:
        with undone_afterwards():
            form, typed = opened(superuser, path_to(rows, model, kind)), expected[model, kind.verb][0]
            if form.send(**typed).redirect_chain:
                with changing_nothing():
                    assert SENT_BEFORE in form.send(**typed).text, kind
                repeated.add((model, kind.verb))
    assert repeated >= {(GPUDevice, "add"), (GPUDevice, "release"), (Cluster, "mode"), (MachinePool, "scale")}


def test_sending_the_new_token_form_again_makes_no_second_token(operator, rows):
    form = opened(operator, url(Token, "add"))
    typed = {"name": "ci", "tenant": rows[Tenant].pk}

    first, second = form.send(**typed), form.send(**typed)

    assert tokens.PREFIX in first.text and tokens.PREFIX not in second.text and SENT_BEFORE in second.text
    assert Token.objects.filter(name="ci").count() == 1


def test_a_form_whose_first_sending_has_not_ended_is_not_carried_out_beside_it(operator, rows):
    form = opened(operator, url(Tenant, "add"))
    tickets.Ticket(**tickets.signing.loads(form.values["ticket"][0], salt=tickets.__name__)).take()
    with changing_nothing():
        assert "still under way" in form.send(name="initech").text


def test_a_refused_form_can_be_mended_after_going_back(operator, rows):
    form = opened(operator, url(Tenant, "add"))
    assert "already exists" in form.send(name="acme").text
    assert "<h1>initech" in form.send(name="initech").text


def test_a_form_from_yesterday_or_from_elsewhere_is_shown_again_as_it_was_typed(operator, rows):
    for ticket in (tickets.Ticket("Add a tenant", issued_at=0), "nonsense"):
        with changing_nothing():
            refused = submit(operator, url(Tenant, "add"), name="initech", ticket=str(ticket))
        assert "too old" in refused.text and Form(operator, refused).values["name"] == ["initech"]


def test_a_script_that_posts_its_own_fields_needs_no_ticket(operator, rows):
    operator.post(url_of(rows[Quota], "edit"), {"limit": 9})
    assert Quota.objects.get().limit == 9


def test_a_change_is_told_in_the_form_s_words(operator, rows):
    submit(operator, url(Tenant, "add"), name="initech")
    page = words_of(submit(operator, url_of(rows[Tenant], "edit"), vgpu_entitled="on"))
    assert "Changed" in page and not re.search(r"Changed [^.]*(_|True|False)", page)
    assert "Created Created" not in words_of(operator.get(url_of(Tenant.objects.get(name="initech"))))
