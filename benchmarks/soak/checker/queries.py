"""The checker's own SQL. Times are in seconds since 1970."""

from typing import Any

Row = dict[str, Any]


def _seconds(time: str) -> str:
    return f"extract(epoch FROM {time})::float"


def _hours(start: str, end: str) -> str:
    """Of the usage record `u`, within a window."""
    return (
        f"greatest(0, extract(epoch FROM least(u.ended_at, {end}) - greatest(u.started_at, {start}))) / 3600"
    )


def _user(uid: str) -> str:
    """Pods that share a DRA claim have one device, and are known by what their names have before the dot."""
    return (
        f"CASE WHEN a.name LIKE '%.%' THEN a.namespace || '/' || split_part(a.name, '.', 1) ELSE a.{uid} END"
    )


# Spend is counted until this long ago, which allows for a slow request or a clock that is behind.
BUDGET_LAG_SECONDS = 12
_A_WHILE_AGO = f"now() - interval '{BUDGET_LAG_SECONDS} s'"

# For every sample.
QUERIES = {
    "clock": f"SELECT {_seconds('now()')} AS now",
    "devices": f"""
        SELECT d.name, t.name AS tenant, d.count, d.type = 'held' AS held, d.phase,
               coalesce(nullif(c.resource_name, ''), c.dra->>'driver') AS resource,
               d.phase IN ('Bound', 'Attached') AS placed, d.node, d.reason, d.message,
               d.released_at IS NOT NULL AS released, {_user("pod_uid")} AS pod_uid, a.uid AS workload_uid,
               d.for_namespace != '' AS shared, w.name AS within, d.for_vm, d.is_addition, d.spot, d.lend, d.lent,
               d.reclaimed_at IS NOT NULL AS reclaimed, d.reclaiming_since IS NOT NULL AS reclaiming,
               d.reservation_id AS reservation, d.type != 'held' AND d.on_expiry = 'stop' AS put_out,
               {_seconds("coalesce(d.ends_by, CASE WHEN d.on_expiry = 'stop' THEN d.expires_at END)")} AS firm_end
        FROM gpus_gpudevice d JOIN tenants_tenant t ON t.id = d.tenant_id
        JOIN gpus_gpuclass c ON c.id = d.gpu_class_id LEFT JOIN gpus_attachment a ON a.id = d.attachment_id
        LEFT JOIN gpus_gpudevice w ON w.id = d.within_id""",
    "attachments": "SELECT kind, namespace, split_part(name, '.', 1) AS name, uid FROM gpus_attachment",
    "claims": "SELECT owner FROM gpus_claim",
    "workloads": "SELECT namespace, name, phase, reason, message FROM gpus_workload",
    "quotas": """
        SELECT t.name, q.limit, array(SELECT name FROM tenants_tenant WHERE t.id IN (id, parent_id)) AS members
        FROM gpus_quota q JOIN tenants_tenant t ON t.id = q.tenant_id WHERE q.gpu_class_id IS NULL""",
    "passes": f"""
        SELECT error, {_seconds("now() - succeeded_at")} AS age, {_seconds("succeeded_at")} AS succeeded_at
        FROM clusters_passstate""",
    "pod_feeds": "SELECT resource_version AS version FROM clusters_feed WHERE kind = 'pods'",
    "node_feeds": f"""
        SELECT {_seconds("synced_at")} AS synced_at FROM clusters_feed WHERE kind IN ('nodes', 'resourceslices')""",
    "kept_rooms": "SELECT nodes FROM gpus_keptroom",
    "reservations": f"""
        SELECT r.id, r.name, t.name AS tenant, r.nodes, r.gpus_per_node, r.phase, r.at_risk, r.booked_nodes,
               r.failing_nodes, r.released_at IS NOT NULL AS released, r.reason,
               {_seconds("r.starts_at")} AS start, {_seconds("r.ends_at")} AS end,
               array(SELECT reason FROM tenants_event WHERE object_id = r.id::text AND tenant_id = t.id) AS told
        FROM gpus_reservation r JOIN tenants_tenant t ON t.id = r.tenant_id
        WHERE r.ended_at IS NULL OR r.ended_at > now() - interval '3 minutes'""",
    "vms": """
        SELECT t.name AS tenant, v.name, v.count, v.phase, v.should_run, v.boot, v.message,
               v.deleted_at IS NOT NULL AS deleted
        FROM workers_vm v JOIN tenants_tenant t ON t.id = v.tenant_id""",
    "incidents": "SELECT id, node FROM gpus_incident WHERE ended_at IS NULL",
    "credited": "SELECT DISTINCT incident_id AS id FROM gpus_adjustment WHERE incident_id IS NOT NULL",
    "budgets": f"""
        SELECT t.name AS tenant, b.action, b.amount,
               (SELECT coalesce(sum(count * price_per_gpu_hour * {_hours("b.created_at", _A_WHILE_AGO)}), 0)
                FROM gpus_usagerecord u WHERE tenant_id = t.id)
               + (SELECT coalesce(sum(amount), 0) FROM gpus_adjustment
                  WHERE tenant_id = t.id AND created_at > b.created_at) AS spent,
               (SELECT {_seconds("max(time)")} FROM tenants_event
                WHERE object_id = b.id::text AND reason = 'BudgetExceeded') AS exceeded_at
        FROM gpus_budget b JOIN tenants_tenant t ON t.id = b.tenant_id""",
    "statements": """
        SELECT tenant_name AS tenant, month, md5(s::text) AS digest,
               stored_lines @> '[{"type": "correction"}]' AS corrects
        FROM gpus_statement s""",
    "worker_pools": """
        SELECT n.name AS namespace, p.name, p.replicas
        FROM workers_workerpool p JOIN clusters_namespace n ON n.id = p.namespace_id""",
    "machine_pools": "SELECT name, replicas FROM workers_machinepool",
    "machines": "SELECT name, node, phase, message FROM workers_machine",
}

EVENTS = f"""
    SELECT e.id::text, t.name AS tenant, reason, {_seconds("time")} AS at, e.name, message, detail
    FROM tenants_event e LEFT JOIN tenants_tenant t ON t.id = e.tenant_id ORDER BY time"""

_INTERVAL = f"{_seconds('started_at')} AS start, {_seconds('ended_at')} AS end"
# For the audit at the end.
BOOKS = {
    "events": EVENTS,
    "usage": f"""
        SELECT tenant_name AS tenant, device_id, occupant_id, device, kind, split_part(workload, '.', 1) AS workload,
               count, estimated, {_INTERVAL}
        FROM gpus_usagerecord ORDER BY started_at, ended_at""",
    "earnings": f"SELECT tenant_name AS tenant, device, device_id, borrower_id, count, {_INTERVAL} FROM gpus_earning",
    "credits": f"""
        SELECT i.node, i.id, a.tenant_name AS tenant, -sum(a.amount) AS credited,
               (SELECT coalesce(sum(u.count * u.price_per_gpu_hour * {_hours("s.started_at", "s.ended_at")}), 0)
                FROM gpus_affecteddevice s JOIN gpus_usagerecord u ON u.device_id = s.device_id
                WHERE s.incident_id = i.id AND s.tenant_id = a.tenant_id AND u.workload != '') AS charged
        FROM gpus_adjustment a JOIN gpus_incident i ON i.id = a.incident_id
        GROUP BY i.id, a.tenant_id, a.tenant_name""",
    "statements": """
        SELECT id::text, tenant_name AS tenant, month, stored_lines AS lines,
               (SELECT count(*) FROM tenants_event WHERE object_id = s.id::text AND reason = 'StatementIssued') AS told
        FROM gpus_statement s""",
    "adjustments": "SELECT id::text, statement_id::text AS statement FROM gpus_adjustment",
    "used_in_closed_months": """
        WITH months AS (SELECT month, (month || '-01')::timestamp AS first FROM gpus_closedmonth),
             windows AS (SELECT month, first AT TIME ZONE 'UTC' AS start,
                                (first + interval '1 month') AT TIME ZONE 'UTC' AS finish FROM months)
        SELECT tenant_name AS tenant, month, gpu_class, kind, price,
               sum(count * extract(epoch FROM least(ended_at, finish) - greatest(started_at, start))) AS seconds
        FROM (SELECT tenant_name, gpu_class, kind, price_per_gpu_hour AS price, count, started_at, ended_at
              FROM gpus_usagerecord UNION ALL
              SELECT tenant_name, gpu_class, 'lent', -credit_per_gpu_hour, count, started_at, ended_at
              FROM gpus_earning) AS u
        JOIN windows ON started_at < finish AND ended_at > start GROUP BY 1, 2, 3, 4, 5""",
}
