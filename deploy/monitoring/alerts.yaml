# Prometheus alert rules. docs/monitoring.md says how to load them, and what the scrape jobs must be called.
#
# Brokers that share a store all count the same fleet, so those gauges take the `max` of a job, never the sum.
groups:
- name: towline-fleet
  rules:
  - alert: TowlineClustersDown
    expr: sum by (job) (max by (job, state) (towline_clusters{state=~"Unknown|NotReady"})) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} clusters are silent or not ready. Run `towline get clusters`."
  - alert: TowlineMostClustersSilent
    expr: |
      max by (job) (towline_clusters{state="Unknown"})
        / sum by (job) (max by (job, state) (towline_clusters{state!="Pending"})) > 0.5
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value | humanizePercentage }} of clusters are silent. Check the way to the broker's port."
  - alert: TowlineAssignmentsFailed
    expr: max by (job) (towline_assignments{state="Failed"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} assignments have failed. Run `towline status`."
  - alert: TowlineWorksDegraded
    expr: max by (job) (towline_works{state="Degraded"}) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} Works were Healthy, and no longer are. Run `towline status`."
  - alert: TowlineAssignmentsDiverged
    expr: max by (job) (towline_assignments{state="Diverged"}) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "Agents hold {{ $value }} assignments that are newer than the store. Run `towline recover`."
  - alert: TowlineRolloutHalted
    expr: max by (job) (towline_rollouts{state="Halted"}) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} rollouts have halted. Run `towline rollout status WORK`."
  - alert: TowlineSourcesFailed
    expr: max by (job) (towline_sources{state="Failed"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} Sources have failed. Run `towline get sources`."
  - alert: TowlineFreezeLeftOn
    expr: max by (job) (towline_open_freeze_age_seconds) > 86400
    labels: {severity: warning}
    annotations:
      summary: "A freeze with no end has been on for over a day. Run `towline get freezes`."
  - alert: TowlineNotifiersFailing
    expr: max by (job) (towline_notifiers{state="Failing"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} notifiers cannot deliver. Run `towline notifier list`."
  - alert: TowlineCertificateNotRenewed
    # With the default lifetime of 30 days, an agent renews when 10 are left.
    expr: min by (job) (towline_first_certificate_expiry_timestamp_seconds) - time() < 5 * 86400
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "A connected agent is not renewing its certificate. `towline get clusters -o json` has the dates."

- name: towline-broker
  rules:
  - alert: TowlineBrokerDown
    expr: absent(up{job=~".*towline-broker.*"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No broker answers. Agents keep what they have, and nothing new is delivered."
  - alert: TowlineStoreFailing
    expr: increase(towline_store_failures_total[5m]) > 0
    labels: {severity: critical}
    annotations:
      summary: "The store of {{ $labels.instance }} is failing. Its log and /readyz say why."
  - alert: TowlineStoreSlow
    expr: histogram_quantile(0.99, rate(towline_store_commit_seconds_bucket[5m])) > 0.5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "One commit in 100 takes over 0.5 s on {{ $labels.instance }}. Check its disk or database, and its CPU."
  - alert: TowlineDeliverySlow
    expr: histogram_quantile(0.9, sum by (job, le) (rate(towline_delivery_seconds_bucket[10m]))) > 30
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "One change in 10 takes over 30 s to reach a connected agent. Check the links and the broker's load."
  - alert: TowlineSessionsFlapping
    expr: |
      sum by (job) (increase(towline_sessions_ended_total[15m]))
        > 3 * clamp_min(max by (job) (towline_clusters{state="Ready"}), 1)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Agents reconnect every few minutes. Check the timeouts of proxies and load balancers."
  - alert: TowlineTokensRefused
    expr: sum by (job) (rate(towline_guard_refusals_total{guard=~"token|failed_tokens"}[5m])) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The broker refuses more than one token a second. A client has a bad one, or someone is guessing."

- name: towline-agent
  rules:
  - alert: TowlineAgentRefused
    expr: increase(towline_reconnects_total{reason=~"refused|untrusted"}[5m]) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} and its broker do not accept each other. Its /readyz says why."
  - alert: TowlineAgentDisconnected
    expr: sum without (reason) (increase(towline_reconnects_total{reason!~"refused|untrusted"}[5m])) > 3
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot keep a session with its broker. It still repairs drift."
  - alert: TowlineAgentCertificateExpiring
    expr: towline_certificate_expiry_timestamp_seconds - time() < 5 * 86400
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has not renewed its certificate. It needs to reach its broker."
  - alert: TowlineAgentWorksFailed
    expr: towline_held_works{state="Failed"} > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} Works have failed on {{ $labels.instance }}. Run `towline status --cluster NAME`."
  - alert: TowlineDriftFight
    expr: increase(towline_drift_repairs_total[15m]) > 10
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} repairs drift all the time. Give the other writer its fields with `ignoreFields`."

- name: towline-operator
  rules:
  - alert: TowlineOperatorDown
    expr: max by (job) (up{job=~".*towline-operator.*"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "No replica of the operator answers, so changes to its resources wait."
  - alert: TowlineHubReconcilesFailing
    expr: |
      sum by (job, outcome) (increase(
        towline_hub_reconciles_total{outcome=~"BadCredential|BrokerRefused|BrokerUnreachable|KubernetesFailed"}[10m]
      )) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The operator keeps failing with {{ $labels.outcome }}. The resources' conditions say more."
  - alert: TowlineAgentReconcilesFailing
    expr: increase(towline_agent_reconciliation_failures_total[10m]) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot write the status of Agent resources. Check its log and its RBAC."
