# Each alert has an entry in docs/monitoring.md. Every web replica reports the same totals, hence `max by`.
groups:
  - name: gpuplane
    rules:
      - alert: GpuplaneDown
        expr: absent(up{job="gpuplane"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No gpuplane web process answers. New GPU pods and VMs are refused."
          runbook: docs/monitoring.md#gpuplanedown
      - alert: GpuplanePassStale
        expr: max by (cluster) (gpuplane_pass_last_success_age_seconds) > 30
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "No pass over {{ $labels.cluster }} has succeeded for {{ $value | humanizeDuration }}. Nothing new starts there."
          runbook: docs/monitoring.md#gpuplanepassstale
      - alert: GpuplanePassErrors
        expr: max by (cluster) (rate(gpuplane_pass_errors_total[10m]) / rate(gpuplane_pass_seconds_count[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of the passes over {{ $labels.cluster }} fail."
          runbook: docs/monitoring.md#gpuplanepasserrors
      - alert: GpuplaneMirrorStale
        expr: max by (cluster) (gpuplane_mirror_age_seconds) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "gpuplane hasn't heard from the API server of {{ $labels.cluster }}."
          runbook: docs/monitoring.md#gpuplanemirrorstale
      - alert: GpuplaneDefaultQueueStalled
        expr: max(gpuplane_rollup_age_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The default worker runs no tasks, so pools and cloud machines stand still."
          runbook: docs/monitoring.md#gpuplanedefaultqueuestalled
      - alert: GpuplaneAdmissionSlow
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(gpuplane_admission_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Admission for {{ $labels.cluster }} takes over 2 s at the 99th percentile."
          runbook: docs/monitoring.md#gpuplaneadmissionslow
      - alert: GpuplaneServerErrors
        expr: sum(rate(django_http_responses_total_by_status_total{job="gpuplane", status=~"5.."}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The API or the console answers with server errors."
          runbook: docs/monitoring.md#gpuplaneservererrors
      - alert: GpuplaneNodeDown
        expr: max by (cluster, node) (gpuplane_node_incident{health="Down"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The GPU node {{ $labels.node }} in {{ $labels.cluster }} is down."
          runbook: docs/monitoring.md#gpuplanenodedown
      - alert: GpuplaneNodeDegraded
        expr: max by (cluster, node, cause) (gpuplane_node_incident{health="Degraded"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "The GPU node {{ $labels.node }} in {{ $labels.cluster }} has a fault: {{ $labels.cause }}."
          runbook: docs/monitoring.md#gpuplanenodedegraded
      - alert: GpuplaneNodeKeepsFailing
        expr: max by (cluster) (gpuplane_quarantined_nodes{kind="repeated"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Nodes in {{ $labels.cluster }} keep failing, and stay quarantined until you restore them."
          runbook: docs/monitoring.md#gpuplanenodekeepsfailing
      - alert: GpuplaneReservationAtRisk
        expr: max by (cluster, gpu_class) (gpuplane_reservations_at_risk) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} reservations of {{ $labels.gpu_class }} in {{ $labels.cluster }} can't be supplied whole."
          runbook: docs/monitoring.md#gpuplanereservationatrisk
      - alert: GpuplaneReclaimOverdue
        expr: max by (cluster, gpu_class) (gpuplane_class_overdue_gpus) > 0
        labels: {severity: critical}
        annotations:
          summary: "Reclaimed spot work still has {{ $value }} GPUs of {{ $labels.gpu_class }} in {{ $labels.cluster }}, so their owners wait."
          runbook: docs/monitoring.md#gpuplanereclaimoverdue
      - alert: GpuplaneDevicesLost
        expr: max by (cluster, gpu_class) (gpuplane_devices{phase="Lost"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} devices of {{ $labels.gpu_class }} in {{ $labels.cluster }} have lost their GPUs."
          runbook: docs/monitoring.md#gpuplanedeviceslost
      - alert: GpuplaneDevicesWaiting
        expr: max by (cluster, gpu_class) (gpuplane_longest_wait_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An order for {{ $labels.gpu_class }} in {{ $labels.cluster }} has waited {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#gpuplanedeviceswaiting
      - alert: GpuplaneClassUnusable
        expr: max by (cluster, gpu_class, condition) (gpuplane_class_condition{condition=~"ResourceName.*"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpu_class }} in {{ $labels.cluster }} can't be used: {{ $labels.condition }}."
          runbook: docs/monitoring.md#gpuplaneclassunusable
      - alert: GpuplaneGPUsUnavailable
        expr: max by (cluster, gpu_class) ((gpuplane_class_unavailable_gpus - gpuplane_class_earmarked_gpus) / gpuplane_class_allocatable_gpus) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of {{ $labels.gpu_class }} in {{ $labels.cluster }} can't be sold."
          runbook: docs/monitoring.md#gpuplanegpusunavailable
      - alert: GpuplaneTenantOverQuota
        expr: max by (tenant, gpu_class) (gpuplane_quota_used_gpus - gpuplane_quota_limit_gpus) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.tenant }} has {{ $value | printf "%.4g" }} GPUs more than its quota for {{ $labels.gpu_class }}.'
          runbook: docs/monitoring.md#gpuplanetenantoverquota
      - alert: GpuplaneTerminationStuck
        expr: max by (tenant) (gpuplane_termination_overdue_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} still has GPUs, 15 minutes after the grace of its termination."
          runbook: docs/monitoring.md#gpuplaneterminationstuck
      - alert: GpuplaneVMsFailing
        expr: sum by (cluster) (max by (cluster, tenant) (gpuplane_vms{phase="Error"})) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of tenants' VMs in {{ $labels.cluster }} can't run."
          runbook: docs/monitoring.md#gpuplanevmsfailing
      - alert: GpuplaneMachineStuck
        expr: max by (pool, phase) (gpuplane_machines{phase=~"Error|Draining|Deleting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has had machines in {{ $labels.phase }} for 30 minutes. They may still be paid for."
          runbook: docs/monitoring.md#gpuplanemachinestuck
      - alert: GpuplanePoolStoppedBuying
        expr: max by (pool) (gpuplane_machine_pool_circuit_open) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} stopped buying after repeated failures."
          runbook: docs/monitoring.md#gpuplanepoolstoppedbuying
      - alert: GpuplaneCloudFailing
        expr: max by (credential) (gpuplane_cloud_credential_failing) == 1
          or sum by (credential) (max by (credential, kind) (increase(gpuplane_provider_errors_total{kind=~"Unauthorized|Unavailable"}[15m]))) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls with the credential {{ $labels.credential }} fail."
          runbook: docs/monitoring.md#gpuplanecloudfailing
      - alert: GpuplaneCloudOrphans
        expr: max by (credential) (gpuplane_cloud_orphans) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} paid instances of {{ $labels.credential }} belong to no machine."
          runbook: docs/monitoring.md#gpuplanecloudorphans
      - alert: GpuplaneWebhookBacklog
        expr: max(gpuplane_webhook_backlog_age_seconds{owner="hoster"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for one of the hoster's webhooks."
          runbook: docs/monitoring.md#gpuplanewebhookbacklog
      - alert: GpuplaneWebhookDisabled
        expr: max(gpuplane_webhooks{owner="hoster", phase="Disabled"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "gpuplane has turned off {{ $value }} of the hoster's webhooks."
          runbook: docs/monitoring.md#gpuplanewebhookdisabled
      - alert: GpuplaneMailFailing
        expr: max(gpuplane_mail_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The mail server has not taken the mail about {{ $value }} events."
          runbook: docs/monitoring.md#gpuplanemailfailing
      - alert: GpuplaneMonthNotClosed
        expr: max(gpuplane_month_open_seconds) > 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A month ended over a week ago, and has no statements yet."
          runbook: docs/monitoring.md#gpuplanemonthnotclosed
      - alert: GpuplanePrepaidOverdrawn
        expr: min by (tenant) (gpuplane_budget_remaining{period="prepaid", set_by="hoster"}) < 0
          and min by (tenant) (delta(gpuplane_budget_remaining{period="prepaid", set_by="hoster"}[15m])) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has spent what it prepaid, and goes on spending."
          runbook: docs/monitoring.md#gpuplaneprepaidoverdrawn
