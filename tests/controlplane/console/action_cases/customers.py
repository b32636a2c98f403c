from axes.models import AccessAttempt
from django.contrib.auth.models import User

from clusters.models import Cluster, Kubeconfig, Namespace
from gpus.models import GPUClass, Quota, Workload
from tenants import tokens
from tenants.models import Member, Tenant, Token
from tests.controlplane.console import PASSWORD, twice


def cases(rows):
    tenant, gpu_class, cluster = (rows[model].pk for model in (Tenant, GPUClass, Cluster))
    return {
        (Tenant, "add"): ({"name": "initech"}, "<h1>initech"),
        (Tenant, "edit"): ({"external_id": "cus_1"}, "Changed external id to cus_1."),
        (Tenant, "suspend"): ({}, "No new orders or starts"),
        (Tenant, "resume"): ({}, "Resumed."),
        (Tenant, "terminate"): ({"reason": "Unpaid."}, "Termination scheduled"),
        (Tenant, "call_off"): ({}, "has no termination"),
        (Workload, "stop"): ({}, "nothing to stop"),
        (Tenant, "delete"): ({}, "still has"),
        (Namespace, "add"): (
            {"tenant": tenant, "cluster": cluster, "name": "more"},
            "Assigned in acme-cluster",
        ),
        (Namespace, "manage"): ({"managed": "on"}, "Changed managed to yes."),
        (Namespace, "kubeconfig"): ({}, "is not a managed namespace"),
        (Namespace, "delete"): ({}, "1 worker pool"),
        (Kubeconfig, "delete"): ({}, "Nothing here yet"),
        (Quota, "add"): ({"tenant": tenant, "gpu_class": gpu_class, "limit": 3}, "1 of 3"),
        (Quota, "edit"): ({"limit": 0}, "Over quota"),
        (Quota, "delete"): ({}, "Nothing here yet"),
        (Token, "add"): ({"name": "ci", "tenant": tenant}, tokens.PREFIX),
        (Token, "delete"): ({}, "Nothing here yet"),
        (Member, "add"): ({"tenant": tenant, "email": "new@example.com"}, "invitation/?key="),
        (Member, "invite"): ({}, "invitation/?key="),
        (Member, "edit"): ({"role": "billing"}, "Changed role to billing."),
        (Member, "delete"): ({}, "Removed."),
        (User, "add"): ({"username": "dana", **twice(PASSWORD)}, "<h1>dana"),
        (User, "edit"): ({"tenants": [tenant]}, "Tenants: acme."),
        (User, "password"): (twice(PASSWORD), "PasswordSet"),
        (User, "delete"): ({}, "Deleted."),
        (AccessAttempt, "delete"): ({}, "Nothing here yet"),
    }
