from typing import Any

from django import forms
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from clusters import enrolment, pass_state
from clusters.enrolment import account
from clusters.kube import kubeconfig
from clusters.models import Cluster, Health, Mode, Namespace
from controlplane.console import attention, fields, node_panels, sharing_panels, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import Column, by, itself, status_column
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.pages.classes import capacity_panel
from controlplane.console.widgets import Panel, Table, badge, url
from core.wording import counted, some
from gpus.admission import cluster_check
from gpus.allocation import stranded_holds
from gpus.billing import settling
from gpus.domain.phases import ReservationPhase
from gpus.domain.wording import gpus
from gpus.inventory import audiences, cluster_changes, cluster_removal
from gpus.models import ClassStatus, GPUClass, Node, Reservation

MOST_LISTED = 50
SETTINGS = (
    *("default_tenant", "class_fallback", "exempt_namespaces"),
    *("admission_url", "schedulers", "kubevirt_controller"),
    *("ssh_service_type", "ssh_host", "storage_class", "tenant_api_url"),
)


def kubeconfig_field() -> fields.Fields:
    widget = fields.SecretArea({"rows": 10, "class": "code", "spellcheck": "false", "autocomplete": "off"})
    said = "An administrator's, as printed by: kubectl config view --minify --flatten"
    return {"kubeconfig": forms.CharField(widget=widget, help_text=said)}


class Enrol(Add[Cluster]):
    label = "Enrol a cluster"
    asks = ("name", "mode")

    def effect(self) -> list[str]:
        return [
            "gpuplane uses the kubeconfig once, to make its own limited service account. It is never stored."
        ]

    def fields(self) -> fields.Fields:
        return super().fields() | kubeconfig_field()

    def perform(self, values: Values) -> Outcome:
        with kubeconfig.from_text(values["kubeconfig"]) as operator:
            cluster = enrolment.add(values["name"], mode=values["mode"], operator=operator, actor=self.actor)
        return Outcome("Enrolled.", "Its nodes appear after the first pass.", row=cluster)


class EditCluster(Edit[Cluster]):
    asks = SETTINGS

    def perform(self, values: Values) -> Cluster:
        before = self.row.default_tenant
        cluster = cluster_changes.update(self.row, values, actor=self.actor)
        self.warn(stranded_holds.after_default_tenant(before, cluster, actor=self.actor))
        return cluster


class Renew(Action[Cluster]):
    verb, label, done = "renew", "Renew credentials", "Its credentials are renewed."

    def effect(self) -> list[str]:
        return ["Brings the permissions of gpuplane's service account up to date, and stores its token."]

    def fields(self) -> fields.Fields:
        return kubeconfig_field()

    def perform(self, values: Values) -> Cluster:
        with kubeconfig.from_text(values["kubeconfig"]) as operator:
            return enrolment.renew(self.row, operator=operator, actor=self.actor)


class Reconcile(Action[Cluster]):
    verb, label = "reconcile", "Reconcile now"
    in_bulk = True

    def effect(self) -> list[str]:
        return ["Runs a full pass now: it places what waits, and repairs the webhooks and policies."]

    def perform(self, values: Values) -> Outcome:
        pass_state.request_pass(self.row.pk, full=True)
        if self.row.passes.is_in_trouble:
            return Outcome(under_way="A full pass is asked for, but passes there aren't succeeding.")
        return Outcome(under_way="A full pass is on its way.")


class Check(Action[Cluster]):
    verb, label = "check", "Check"

    def effect(self) -> list[str]:
        return [
            "Tests the connection, the permissions and the webhook, and looks for ways round a hold. "
            "It installs a probe webhook for a few seconds, which matches nothing of yours."
        ]

    def perform(self, values: Values) -> object:
        rows = [
            [badge(found.level.title()), found.subject, widgets.remark(found.message)]
            for found in cluster_check.check(self.row)
        ]
        return self.show(
            "admin/result.html", panels=[Panel("Findings", Table(["Result", "Check", "Detail"], rows))]
        )


class SwitchMode(Action[Cluster]):
    verb, label = "mode", "Switch mode"

    @property
    def other(self) -> str:
        return Mode.OBSERVE if self.row.is_enforced else Mode.ENFORCE

    @property
    def button(self) -> str:
        return f"Switch to {self.other}"

    def effect(self) -> list[str]:
        if not self.row.passes.is_in_trouble:
            return self._consequences()
        said = "The cluster stays as it is until one does."
        return [widgets.notice("Passes aren't succeeding.", said, "bad"), *self._consequences()]

    def _consequences(self) -> list[str]:
        if self.row.is_enforced:
            holds = cluster_changes.holds_in(self.row)
            booked = Reservation.objects.filter(cluster=self.row, phase=ReservationPhase.BOOKED).count()
            at_risk = widgets.notice(
                f"That puts {counted(booked, 'booking')} at risk.", "None starts meanwhile."
            )
            return [
                "In observe mode gpuplane removes its webhooks and policies, and places no new orders.",
                widgets.notice(
                    f"That ends the protection of {counted(holds, 'held device')}.",
                    "Any pod can take idle GPUs.",
                )
                if holds
                else "No tenant has a held device here.",
                *([at_risk] if booked else []),
            ]
        owner = self.row.default_tenant
        return [
            "gpuplane installs its webhooks and policies. From then on each new GPU pod waits until gpuplane "
            "has chosen its node. Running pods are left alone.",
            f"A namespace that no tenant has counts as {owner}'s."
            if owner
            else "It has no default tenant, so new GPU pods are refused in a namespace that no tenant has.",
        ]

    def fields(self) -> fields.Fields:
        # The form names the mode, so that sending it twice doesn't switch back.
        return {"mode": forms.ChoiceField(choices=Mode.choices, initial=self.other, widget=forms.HiddenInput)}

    def perform(self, values: Values) -> Outcome:
        cluster = cluster_changes.update(self.row, values, actor=self.actor, confirmed=True)
        if not (lag := cluster_changes.mode_lag(cluster)):
            return Outcome(f"It is in {cluster.mode} mode.")
        return Outcome(left_behind=[lag]) if cluster.passes.is_in_trouble else Outcome(under_way=lag)


class Remove(Delete[Cluster]):
    label = "Remove"

    def effect(self) -> list[Any]:
        if obstacle := self.obstacle():
            return obstacle
        going = cluster_removal.effect(self.row)
        ours = "service account, webhooks" if self.row.username == account.USERNAME else "webhooks"
        defaulting = some(list(going.defaulting.values_list("name", flat=True)), MOST_LISTED)
        offered = some([each.name for each in audiences.listing(self.row)], MOST_LISTED)
        holds = [[d.tenant, d, gpus(d.count, d.gpu_class)] for d in going.holds[:MOST_LISTED]]
        namespaces = [[each.tenant, each] for each in going.namespaces[:MOST_LISTED]]
        reservations = sharing_panels.reservations_table(going.reservations.order_by("pk")[:MOST_LISTED])
        pieces = [
            f"Removes gpuplane's {ours} and policies from the cluster, and opens the gate for pods that wait. "
            "Its workloads go on, unguarded and no longer billed. "
            "Usage records stay, and incidents go with their proposed credits.",
            f"That releases {counted(going.holds.count(), 'held device')} and "
            f"{counted(going.on_demand.count(), 'on-demand device')}, deletes "
            f"{counted(going.namespaces.count(), 'namespace assignment')}, and forgets "
            f"{counted(going.nodes.count(), 'node')}. The namespaces themselves stay in the cluster.",
            defaulting and f"Left without a default cluster: {defaulting}.",
            offered
            and f"It is struck off the list of clusters of {offered}. A class with none left can't be ordered.",
            _first_of("Reservations that are cancelled", going.reservations, reservations),
            _first_of("Holds that are released", going.holds, Table(["Tenant", "Device", "GPUs"], holds)),
            _first_of(
                "Assignments that are deleted", going.namespaces, Table(["Tenant", "Namespace"], namespaces)
            ),
        ]
        return list(filter(None, pieces))

    def stakes(self) -> object:
        """Not its on-demand devices, which come and go faster than anyone reads."""
        going = cluster_removal.effect(self.row)
        return self.obstacle() or [
            sorted(rows.values_list("pk", flat=True))
            for rows in (going.holds, going.reservations, going.namespaces)
        ]

    def fields(self) -> fields.Fields:
        said = "Forget it even if it can't be cleaned up. Its webhooks then stay, and refuse new GPU pods."
        return {"force": fields.tick("Force", said)}

    def perform(self, values: Values) -> Outcome:
        left = cluster_changes.remove(self.row, actor=self.actor, confirmed=True, force=values["force"])
        return Outcome("Forgotten, but not cleaned up." if left else "Removed.", left_behind=left)


def _first_of(title: str, rows: QuerySet[Any], table: Table) -> Panel | None:
    more = rows.count() - len(table.rows)
    return Panel(f"{title}, and {more} more" if more else title, table) if table.rows else None


def mode_of(cluster: Cluster) -> str:
    lag = "Not enforcing yet" if cluster.is_enforced else "Still enforcing"
    lags = cluster.passes.is_enforcing != cluster.is_enforced
    return widgets.together([badge(cluster.mode.title()), lags and badge(lag, "warn")])


class Clusters(Page[Cluster]):
    icon = "cluster"
    about = "The Kubernetes clusters whose GPUs you rent out."
    related = ("passes", "default_tenant")
    columns = (
        itself(),
        status_column(lambda cluster: badge(cluster.passes.health)),
        Column("Mode", mode_of, "mode"),
        Column("Nodes", "node_count"),
        Column("Capacity", lambda cluster: widgets.capacity(cluster.tally)),
        Column("Last success", "passes.succeeded_at", "passes__succeeded_at"),
    )
    details = (
        Column("Last pass took", lambda cluster: f"{cluster.passes.seconds * 1000:,.0f} ms"),
        Column("Usage is settled until", lambda cluster: settling.of([cluster])[cluster.pk].until),
        Column("Server", lambda cluster: widgets.code(cluster.server)),
        Column("Connects as", lambda cluster: widgets.code(cluster.username)),
        Column("Admission URL", lambda cluster: widgets.code(cluster.webhook_url)),
        Column("Default tenant", "default_tenant"),
        Column("Class fallback", lambda cluster: cluster.get_class_fallback_display()),
        Column("Exempt namespaces", "exempt_namespaces"),
        Column("Schedulers", "schedulers"),
        Column("VMs are reached by", "ssh_service_type"),
        Column("SSH host", "ssh_host", optional=True),
        Column("Storage class of VMs", "storage_class", optional=True),
        Column("Tenants' API URL", lambda cluster: widgets.code(cluster.tenant_api_url), optional=True),
        Column("Enrolled", "created_at"),
    )
    filters = (by("mode", "mode", Mode.choices),)
    search_fields = ("name", "server")
    verbs = (Enrol, Reconcile, Check, SwitchMode, EditCluster, Renew, Remove)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        statuses = list(ClassStatus.objects.filter(cluster__in=rows).select_related("gpu_class"))
        counts = dict(Node.objects.filter(cluster__in=rows).values_list("cluster").annotate(Count("pk")))
        for cluster in rows:
            cluster.tally = widgets.add_up_cards(
                (vars(s), s.gpu_class.fraction) for s in statuses if s.cluster_id == cluster.pk
            )
            cluster.node_count = counts.get(cluster.pk, 0)

    def is_in_progress(self, row: Cluster) -> bool:
        state = row.passes
        return state.health != Health.HEALTHY or state.full_requested or state.is_enforcing != row.is_enforced

    def notices(self, request: HttpRequest, row: Cluster) -> list[str]:
        found: list[str] = []
        if not row.credentials:
            found.append(widgets.notice("It has no credentials.", attention.RENEW))
        elif row.passes.is_in_trouble:
            found.append(widgets.notice("Passes aren't succeeding.", attention.trouble(row.passes), "bad"))
        if lag := cluster_changes.mode_lag(row):
            found.append(widgets.notice(f"Not in {row.mode} mode yet.", lag))
        return found

    def panels(self, request: HttpRequest, row: Cluster) -> list[Panel | None]:
        capacity = capacity_panel(self, request, ClassStatus.objects.filter(cluster=row), "gpu_class")
        if self.admin_site.may_see(request, GPUClass):
            capacity.links.append(("Discover GPUs", url(GPUClass, "discover")))
        return [
            capacity,
            node_panels.used_by_others_in(row) if self.admin_site.may_see(request, Node) else None,
            self.panel(request, Node, cluster=row),
            self.with_add(request, self.panel(request, Namespace, cluster=row), Namespace, cluster=row.pk),
        ]
