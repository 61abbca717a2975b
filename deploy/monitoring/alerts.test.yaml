# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: Two brokers of one store count a cluster once
  interval: 1m
  input_series:
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Ready"}', values: 10x40}
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Unknown"}', values: 0x19 2x20}
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="NotReady"}', values: 0x19 1x20}
  - {series: 'towline_clusters{job="towline-broker",instance="b2",state="Ready"}', values: 10x40}
  - {series: 'towline_clusters{job="towline-broker",instance="b2",state="Unknown"}', values: 0x19 2x20}
  - {series: 'towline_clusters{job="towline-broker",instance="b2",state="NotReady"}', values: 0x19 1x20}
  alert_rule_test:
  - {eval_time: 30m, alertname: TowlineClustersDown, exp_alerts: []}
  - eval_time: 40m
    alertname: TowlineClustersDown
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "3 clusters are silent or not ready. Run `towline get clusters`."
  - {eval_time: 40m, alertname: TowlineMostClustersSilent, exp_alerts: []}

- name: Clusters that never joined do not hide a silent fleet
  interval: 1m
  input_series:
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Ready"}', values: 1x10}
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Unknown"}', values: 3x10}
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Pending"}', values: 100x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: TowlineMostClustersSilent
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: critical}
      exp_annotations:
        summary: "75% of clusters are silent. Check the way to the broker's port."

- name: Failures fire only if they last
  interval: 1m
  input_series:
  - {series: 'towline_assignments{job="towline-broker",instance="b1",state="Failed"}', values: 2x5 0x9 2x15}
  - {series: 'towline_assignments{job="towline-broker",instance="b1",state="Diverged"}', values: 0x15 4x15}
  - {series: 'towline_rollouts{job="towline-broker",instance="b1",state="Halted"}', values: 0x15 1x15}
  - {series: 'towline_rollouts{job="towline-broker",instance="b1",state="Paused"}', values: 1x30}
  - {series: 'towline_sources{job="towline-broker",instance="b1",state="Failed"}', values: 2x5 0x9 2x15}
  - {series: 'towline_held_works{job="towline-agent",instance="a1",state="Failed"}', values: 2x5 0x9 2x15}
  alert_rule_test:
  - {eval_time: 5m, alertname: TowlineAssignmentsFailed, exp_alerts: []}
  - {eval_time: 5m, alertname: TowlineAssignmentsDiverged, exp_alerts: []}
  - {eval_time: 5m, alertname: TowlineRolloutHalted, exp_alerts: []}
  - {eval_time: 5m, alertname: TowlineSourcesFailed, exp_alerts: []}
  - {eval_time: 5m, alertname: TowlineAgentWorksFailed, exp_alerts: []}
  - eval_time: 30m
    alertname: TowlineAssignmentsFailed
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "2 assignments have failed. Run `towline status`."
  - eval_time: 30m
    alertname: TowlineAssignmentsDiverged
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: critical}
      exp_annotations:
        summary: "Agents hold 4 assignments that are newer than the store. Run `towline recover`."
  - eval_time: 30m
    alertname: TowlineRolloutHalted
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "1 rollouts have halted. Run `towline rollout status WORK`."
  - eval_time: 30m
    alertname: TowlineSourcesFailed
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "2 Sources have failed. Run `towline get sources`."
  - eval_time: 30m
    alertname: TowlineAgentWorksFailed
    exp_alerts:
    - exp_labels: {job: towline-agent, instance: a1, state: Failed, severity: warning}
      exp_annotations:
        summary: "2 Works have failed on a1. Run `towline status --cluster NAME`."

- name: A Degraded Work and a failing notifier fire only if they last, and once for two brokers
  interval: 1m
  input_series:
  - {series: 'towline_works{job="towline-broker",instance="b1",state="Degraded"}', values: 2x3 0x10 2x15}
  - {series: 'towline_works{job="towline-broker",instance="b2",state="Degraded"}', values: 2x3 0x10 2x15}
  - {series: 'towline_notifiers{job="towline-broker",instance="b1",state="Failing"}', values: 3x5 0x8 3x15}
  - {series: 'towline_notifiers{job="towline-broker",instance="b2",state="Failing"}', values: 3x5 0x8 3x15}
  - {series: 'towline_notifiers{job="towline-broker",instance="b1",state="Untried"}', values: 5x30}
  alert_rule_test:
  - {eval_time: 3m, alertname: TowlineWorksDegraded, exp_alerts: []}
  - {eval_time: 5m, alertname: TowlineNotifiersFailing, exp_alerts: []}
  - eval_time: 30m
    alertname: TowlineWorksDegraded
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: critical}
      exp_annotations:
        summary: "2 Works were Healthy, and no longer are. Run `towline status`."
  - eval_time: 30m
    alertname: TowlineNotifiersFailing
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "3 notifiers cannot deliver. Run `towline notifier list`."

- name: A freeze with no end fires after a day, until it is thawed
  interval: 1m
  input_series:
  - {series: 'towline_open_freeze_age_seconds{job="towline-broker",instance="b1"}', values: 85800+60x20 0x10}
  alert_rule_test:
  - {eval_time: 10m, alertname: TowlineFreezeLeftOn, exp_alerts: []}
  - eval_time: 11m
    alertname: TowlineFreezeLeftOn
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "A freeze with no end has been on for over a day. Run `towline get freezes`."
  - {eval_time: 21m, alertname: TowlineFreezeLeftOn, exp_alerts: []}

- name: Clusters that wait all day for their windows, under a freeze that will end, fire nothing
  interval: 1m
  input_series:
  - {series: 'up{job="towline-broker",instance="b1"}', values: 1x1440}
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Ready"}', values: 300x1440}
  - {series: 'towline_assignments{job="towline-broker",instance="b1",state="Pending"}', values: 300x1440}
  - {series: 'towline_assignments_held{job="towline-broker",instance="b1"}', values: 300x1440}
  - {series: 'towline_works{job="towline-broker",instance="b1",state="Progressing"}', values: 1x1440}
  - {series: 'towline_rollouts{job="towline-broker",instance="b1",state="Progressing"}', values: 1x1440}
  - {series: 'towline_freezes{job="towline-broker",instance="b1"}', values: 1x1440}
  - {series: 'towline_open_freeze_age_seconds{job="towline-broker",instance="b1"}', values: 0x1440}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 24h, exp_samples: []}

- name: A certificate with ten days left is fine, and one with four is not
  interval: 1m
  input_series:
  - {series: 'towline_first_certificate_expiry_timestamp_seconds{job="towline-broker",instance="b1"}', values: 864000x70 345600x70}
  - {series: 'towline_certificate_expiry_timestamp_seconds{job="towline-agent",instance="a1"}', values: 864000x70 345600x70}
  alert_rule_test:
  - {eval_time: 70m, alertname: TowlineCertificateNotRenewed, exp_alerts: []}
  - {eval_time: 70m, alertname: TowlineAgentCertificateExpiring, exp_alerts: []}
  - eval_time: 140m
    alertname: TowlineCertificateNotRenewed
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "A connected agent is not renewing its certificate. `towline get clusters -o json` has the dates."
  - eval_time: 140m
    alertname: TowlineAgentCertificateExpiring
    exp_alerts:
    - exp_labels: {job: towline-agent, instance: a1, severity: warning}
      exp_annotations:
        summary: "a1 has not renewed its certificate. It needs to reach its broker."

- name: One replica that answers is enough
  interval: 1m
  input_series:
  - {series: 'up{job="towline-broker",instance="b1"}', values: 0x20}
  - {series: 'up{job="towline-broker",instance="b2"}', values: 1x10 0x10}
  - {series: 'up{job="towline-operator",instance="o1"}', values: 0x20}
  - {series: 'up{job="towline-operator",instance="o2"}', values: 1x10 0x10}
  alert_rule_test:
  - {eval_time: 10m, alertname: TowlineBrokerDown, exp_alerts: []}
  - {eval_time: 10m, alertname: TowlineOperatorDown, exp_alerts: []}
  - eval_time: 20m
    alertname: TowlineBrokerDown
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "No broker answers. Agents keep what they have, and nothing new is delivered."
  - eval_time: 20m
    alertname: TowlineOperatorDown
    exp_alerts:
    - exp_labels: {job: towline-operator, severity: warning}
      exp_annotations:
        summary: "No replica of the operator answers, so changes to its resources wait."

- name: A failure of the store fires at once, and clears
  interval: 1m
  input_series:
  - {series: 'towline_store_failures_total{job="towline-broker",instance="b1"}', values: 0x5 1x20}
  alert_rule_test:
  - eval_time: 7m
    alertname: TowlineStoreFailing
    exp_alerts:
    - exp_labels: {job: towline-broker, instance: b1, severity: critical}
      exp_annotations:
        summary: "The store of b1 is failing. Its log and /readyz say why."
  - {eval_time: 20m, alertname: TowlineStoreFailing, exp_alerts: []}

- name: Commits and deliveries turn slow
  interval: 1m
  input_series:
  - {series: 'towline_store_commit_seconds_bucket{job="towline-broker",instance="b1",le="0.256"}', values: 0+100x30 3000x40}
  - {series: 'towline_store_commit_seconds_bucket{job="towline-broker",instance="b1",le="1.024"}', values: 0+100x71}
  - {series: 'towline_store_commit_seconds_bucket{job="towline-broker",instance="b1",le="+Inf"}', values: 0+100x71}
  - {series: 'towline_delivery_seconds_bucket{job="towline-broker",instance="b1",le="20.48"}', values: 0+100x30 3000x40}
  - {series: 'towline_delivery_seconds_bucket{job="towline-broker",instance="b1",le="81.92"}', values: 0+100x71}
  - {series: 'towline_delivery_seconds_bucket{job="towline-broker",instance="b1",le="+Inf"}', values: 0+100x71}
  alert_rule_test:
  - {eval_time: 30m, alertname: TowlineStoreSlow, exp_alerts: []}
  - {eval_time: 30m, alertname: TowlineDeliverySlow, exp_alerts: []}
  - eval_time: 70m
    alertname: TowlineStoreSlow
    exp_alerts:
    - exp_labels: {job: towline-broker, instance: b1, severity: warning}
      exp_annotations:
        summary: "One commit in 100 takes over 0.5 s on b1. Check its disk or database, and its CPU."
  - eval_time: 70m
    alertname: TowlineDeliverySlow
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "One change in 10 takes over 30 s to reach a connected agent. Check the links and the broker's load."

- name: One restart of every agent is not flapping
  interval: 1m
  input_series:
  - {series: 'towline_clusters{job="towline-broker",instance="b1",state="Ready"}', values: 100x80}
  - {series: 'towline_sessions_ended_total{job="towline-broker",instance="b1",reason="closed"}', values: 0x10 100x29 100+50x40}
  - {series: 'towline_guard_refusals_total{job="towline-broker",instance="b1",guard="token"}', values: 0+1x40 40+120x40}
  alert_rule_test:
  - {eval_time: 25m, alertname: TowlineSessionsFlapping, exp_alerts: []}
  - {eval_time: 25m, alertname: TowlineTokensRefused, exp_alerts: []}
  - eval_time: 80m
    alertname: TowlineSessionsFlapping
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "Agents reconnect every few minutes. Check the timeouts of proxies and load balancers."
  - eval_time: 80m
    alertname: TowlineTokensRefused
    exp_alerts:
    - exp_labels: {job: towline-broker, severity: warning}
      exp_annotations:
        summary: "The broker refuses more than one token a second. A client has a bad one, or someone is guessing."

- name: An agent that is cut off, and then refused
  interval: 1m
  input_series:
  - {series: 'towline_reconnects_total{job="towline-agent",instance="a1",reason="unreachable"}', values: 0+15x30 450x30}
  - {series: 'towline_reconnects_total{job="towline-agent",instance="a1",reason="refused"}', values: 0x30 0+4x30}
  alert_rule_test:
  - eval_time: 30m
    alertname: TowlineAgentDisconnected
    exp_alerts:
    - exp_labels: {job: towline-agent, instance: a1, severity: warning}
      exp_annotations:
        summary: "a1 cannot keep a session with its broker. It still repairs drift."
  - {eval_time: 30m, alertname: TowlineAgentRefused, exp_alerts: []}
  - {eval_time: 60m, alertname: TowlineAgentDisconnected, exp_alerts: []}
  - eval_time: 60m
    alertname: TowlineAgentRefused
    exp_alerts:
    - exp_labels: {job: towline-agent, instance: a1, reason: refused, severity: critical}
      exp_annotations:
        summary: "a1 and its broker do not accept each other. Its /readyz says why."

- name: A burst of repairs is not a fight
  interval: 1m
  input_series:
  - {series: 'towline_drift_repairs_total{job="towline-agent",instance="a1"}', values: 0x5 500x54 500+2x60}
  alert_rule_test:
  - {eval_time: 19m, alertname: TowlineDriftFight, exp_alerts: []}
  - eval_time: 120m
    alertname: TowlineDriftFight
    exp_alerts:
    - exp_labels: {job: towline-agent, instance: a1, severity: warning}
      exp_annotations:
        summary: "a1 repairs drift all the time. Give the other writer its fields with `ignoreFields`."

- name: A user's invalid resource is not the operator's failure
  interval: 1m
  input_series:
  - {series: 'towline_hub_reconciles_total{job="towline-operator",instance="o1",kind="Work",outcome="Invalid"}', values: 0+5x60}
  - {series: 'towline_hub_reconciles_total{job="towline-operator",instance="o1",kind="Hub",outcome="BrokerUnreachable"}', values: 0x30 0+2x30}
  - {series: 'towline_agent_reconciliation_failures_total{job="towline-operator",instance="o1"}', values: 0x30 0+2x30}
  alert_rule_test:
  - {eval_time: 30m, alertname: TowlineHubReconcilesFailing, exp_alerts: []}
  - {eval_time: 30m, alertname: TowlineAgentReconcilesFailing, exp_alerts: []}
  - eval_time: 60m
    alertname: TowlineHubReconcilesFailing
    exp_alerts:
    - exp_labels: {job: towline-operator, outcome: BrokerUnreachable, severity: warning}
      exp_annotations:
        summary: "The operator keeps failing with BrokerUnreachable. The resources' conditions say more."
  - eval_time: 60m
    alertname: TowlineAgentReconcilesFailing
    exp_alerts:
    - exp_labels: {job: towline-operator, instance: o1, severity: warning}
      exp_annotations:
        summary: "o1 cannot write the status of Agent resources. Check its log and its RBAC."
