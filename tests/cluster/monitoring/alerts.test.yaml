# For `promtool test rules`. The clock starts at 0, and each series has a sample a minute.
# Agents and shims share one job here, as they do under annotation-based discovery.
rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a hold alerts once it is half an hour old, and a succession of short holds never does
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{job="pods", instance="shim"}', values: 1+0x60}
      - series: node_readiness_rule_oldest_hold_timestamp_seconds{job="pods", instance="shim", rule="gpu"}
        values: 0+0x40 stale
      - series: node_readiness_rule_oldest_hold_timestamp_seconds{job="pods", instance="a", rule="gpu"}
        values: 0+0x40 stale
      - series: node_readiness_rule_oldest_hold_timestamp_seconds{job="pods", instance="shim", rule="cni"}
        values: 0+60x60
    alert_rule_test:
      - {eval_time: 30m, alertname: NodeReadinessHeldTooLong}
      - eval_time: 35m
        alertname: NodeReadinessHeldTooLong
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu}
            exp_annotations:
              summary: A node has been held for too long.
              description: Rule gpu has held a node for 35m 0s. See `kubectl readiness status gpu`.
      - {eval_time: 42m, alertname: NodeReadinessHeldTooLong}

  - name: nodes over budget count once, however many programs report them, and timers do not count
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{job="pods", instance="shim"}', values: 1+0x10}
      - {series: 'node_readiness_shim_ready{job="pods", instance="twin"}', values: 1+0x10}
      - series: node_readiness_rule_deferred_nodes{job="pods", instance="shim", rule="gpu", reason="budget"}
        values: 2+0x10
      - series: node_readiness_rule_deferred_nodes{job="pods", instance="twin", rule="gpu", reason="budget"}
        values: 2+0x10
      - series: node_readiness_rule_deferred_nodes{job="pods", instance="a", rule="gpu", reason="budget"}
        values: 1+0x10
      - series: node_readiness_rule_deferred_nodes{job="pods", instance="shim", rule="cni", reason="budget"}
        values: 0+0x10
      - series: node_readiness_rule_deferred_nodes{job="pods", instance="shim", rule="cni", reason="hold_after"}
        values: 5+0x10
    alert_rule_test:
      - {eval_time: 4m, alertname: NodeReadinessBudgetExhausted}
      - eval_time: 6m
        alertname: NodeReadinessBudgetExhausted
        exp_alerts:
          - exp_labels: {severity: critical, rule: gpu}
            exp_annotations:
              summary: Failing nodes still take pods.
              description: >-
                Rule gpu has no free slot of its maxHeld, so 2 failing node(s) stay in service.
                See `kubectl readiness status gpu`.

  - name: a silent agent alerts, but not in a cluster whose shim has lost the API server
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{cluster="east", instance="shim"}', values: 1+0x20}
      - {series: 'node_readiness_agents{cluster="east", instance="shim", state="silent"}', values: 3+0x20}
      - {series: 'node_readiness_agents{cluster="east", instance="shim", state="absent"}', values: 9+0x20}
      - {series: 'node_readiness_shim_ready{cluster="west", instance="shim"}', values: 0+0x20}
      - {series: 'node_readiness_agents{cluster="west", instance="shim", state="silent"}', values: 500+0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: NodeReadinessAgentSilent}
      - eval_time: 6m
        alertname: NodeReadinessAgentSilent
        exp_alerts:
          - exp_labels: {severity: warning, cluster: east}
            exp_annotations:
              summary: An agent has stopped reporting.
              description: >-
                3 agent(s) have missed two heartbeats, so nothing moves their nodes' taints.
                See `kubectl readiness doctor`.
      - {eval_time: 14m, alertname: NodeReadinessShimDown}
      - eval_time: 16m
        alertname: NodeReadinessShimDown
        exp_alerts:
          - exp_labels: {severity: warning, cluster: west}
            exp_annotations: &shim-down
              summary: No ready shim is being scraped.
              description: >-
                Nodes are still gated, but rule status is old and the alerts on holds, budgets and agents cannot fire.

  - name: a shim that is not scraped alerts
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x20 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: NodeReadinessShimDown}
      - eval_time: 40m
        alertname: NodeReadinessShimDown
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: *shim-down}]

  - name: a matched node without an agent alerts, unless it is only starting
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x20}
      - {series: 'node_readiness_rule_failed_nodes{instance="shim", rule="gpu", reason="AgentAbsent"}', values: 1+0x20}
      - {series: 'node_readiness_rule_failed_nodes{instance="shim", rule="gpu", reason="AgentSilent"}', values: 1+0x20}
      - series: node_readiness_rule_failed_nodes{instance="shim", rule="cni", reason="AgentAbsent"}
        values: 1+0x5 0+0x15
    alert_rule_test:
      - {eval_time: 5m, alertname: NodeReadinessRuleNotEnforced}
      - eval_time: 16m
        alertname: NodeReadinessRuleNotEnforced
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu, reason: AgentAbsent}
            exp_annotations:
              summary: A rule is not enforced on some nodes.
              description: Rule gpu fails on 1 node(s) with AgentAbsent. Its status.failedNodes names them.

  - name: a certificate alerts from two weeks before its end, and after it
    interval: 1m
    input_series:
      # Two weeks and ten minutes; then renewed for a year.
      - series: node_readiness_certificate_expiry_timestamp_seconds{cluster="east", instance="shim"}
        values: 1210200+0x40 31536000+0x20
      - series: node_readiness_certificate_expiry_timestamp_seconds{cluster="east", instance="a"}
        values: 1210200+0x40 31536000+0x20
      - series: node_readiness_certificate_expiry_timestamp_seconds{cluster="west", instance="a"}
        values: _x35 60+0x25
    alert_rule_test:
      - {eval_time: 20m, alertname: NodeReadinessCertificateExpiring}
      - eval_time: 30m
        alertname: NodeReadinessCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, cluster: east}
            exp_annotations:
              summary: An agent's client certificate is about to expire.
              description: >-
                The first certificate expires in 13d 23h 40m 0s.
                `kubectl readiness doctor` names the nodes, and `kubectl readiness enroll` renews.
      - eval_time: 55m
        alertname: NodeReadinessCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, cluster: west}
            exp_annotations:
              summary: An agent's client certificate is about to expire.
              description: >-
                The first certificate has expired.
                `kubectl readiness doctor` names the nodes, and `kubectl readiness enroll` renews.

  - name: invalid probe files or an invalid rule raise one alert, not one for each agent
    interval: 1m
    input_series:
      - {series: 'node_readiness_config_valid{instance="a"}', values: 1 1 0+0x8 1+0x5}
      - {series: 'node_readiness_config_valid{instance="b"}', values: 1 1 0+0x8 1+0x5}
      - {series: 'node_readiness_config_valid{instance="c"}', values: 1+0x15}
      - {series: 'node_readiness_rule_valid{instance="shim", rule="old"}', values: 0+0x15}
      - {series: 'node_readiness_rule_valid{instance="a", rule="old"}', values: 0+0x15}
      - {series: 'node_readiness_rule_valid{instance="shim", rule="gpu"}', values: 1+0x15}
    alert_rule_test:
      - {eval_time: 6m, alertname: NodeReadinessProbesInvalid}
      - eval_time: 8m
        alertname: NodeReadinessProbesInvalid
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An agent's probe files are invalid.
              description: >-
                The other files run. After a reboot, the broken file's conditions have no pass.
                `kubectl readiness doctor` names the nodes.
      - {eval_time: 12m, alertname: NodeReadinessProbesInvalid}
      - {eval_time: 4m, alertname: NodeReadinessRuleInvalid}
      - eval_time: 6m
        alertname: NodeReadinessRuleInvalid
        exp_alerts:
          - exp_labels: {severity: warning, rule: old}
            exp_annotations:
              summary: A rule cannot be applied.
              description: Rule old adds and removes nothing. Its Degraded condition names the fault.

  - name: a quarantined node counts once
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x10}
      - {series: 'node_readiness_rule_quarantined_nodes{instance="shim", rule="gpu"}', values: 0 0 1+0x8}
      - {series: 'node_readiness_rule_quarantined_nodes{instance="a", rule="gpu"}', values: 0 0 3+0x8}
    alert_rule_test:
      - {eval_time: 1m, alertname: NodeReadinessNodeQuarantined}
      - eval_time: 4m
        alertname: NodeReadinessNodeQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu}
            exp_annotations:
              summary: A node keeps failing, and waits for a person.
              description: Rule gpu has quarantined 1 node(s). See `kubectl readiness status gpu`.

  - name: escalated nodes and unclaimed taints count once, and a taint that is soon claimed does not
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x30}
      - {series: 'node_readiness_rule_escalated_nodes{instance="shim", rule="gpu"}', values: 0 0 2+0x28}
      - {series: 'node_readiness_rule_escalated_nodes{instance="a", rule="gpu"}', values: 0 0 3+0x28}
      - {series: 'node_readiness_unclaimed_taint_nodes{instance="shim"}', values: 1+0x5 0 2+0x23}
      - {series: 'node_readiness_unclaimed_taint_nodes{instance="a"}', values: 3+0x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: NodeReadinessNodeEscalated}
      - eval_time: 4m
        alertname: NodeReadinessNodeEscalated
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu}
            exp_annotations:
              summary: A rule has given up on a node.
              description: >-
                Rule gpu has escalated 2 node(s), which a repair tool may now replace.
                See `kubectl readiness status gpu`.
      - {eval_time: 20m, alertname: NodeReadinessUnclaimedTaint}
      - eval_time: 23m
        alertname: NodeReadinessUnclaimedTaint
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A node is held by a taint that nothing will remove.
              description: 2 node(s) have a readiness taint that no rule claims. See `kubectl readiness status`.

  - name: while one node awaits repair, each later long hold raises an alert of its own
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x90}
      - {series: 'node_readiness_rule_oldest_hold_timestamp_seconds{instance="shim", rule="gpu"}', values: 0+0x90}
      - series: node_readiness_rule_latest_long_hold_timestamp_seconds{instance="shim", rule="gpu"}
        values: _x30 0+0x19 1200+0x19 2400+0x9 0+0x10
    alert_rule_test:
      - {eval_time: 45m, alertname: NodeReadinessAnotherHeldTooLong}
      - eval_time: 55m
        alertname: NodeReadinessAnotherHeldTooLong
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu, since: "1200"}
            exp_annotations:
              summary: One more node has been held for too long.
              description: Rule gpu has also held a node since 1970-01-01 00:20:00 +0000 UTC. See `kubectl readiness status gpu`.
      - eval_time: 75m
        alertname: NodeReadinessAnotherHeldTooLong
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu, since: "2400"}
            exp_annotations:
              summary: One more node has been held for too long.
              description: Rule gpu has also held a node since 1970-01-01 00:40:00 +0000 UTC. See `kubectl readiness status gpu`.
      - {eval_time: 85m, alertname: NodeReadinessAnotherHeldTooLong}

  - name: nodes that fail after bootstrap alert, but not those under maintenance
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x20}
      - series: node_readiness_rule_released_failing_nodes{instance="shim", rule="cni", reason="bootstrap_complete"}
        values: 40+0x20
      - {series: 'node_readiness_rule_released_failing_nodes{instance="shim", rule="csi", reason="cordoned"}', values: 2+0x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: NodeReadinessReleasedButFailing}
      - eval_time: 16m
        alertname: NodeReadinessReleasedButFailing
        exp_alerts:
          - exp_labels: {severity: warning, rule: cni}
            exp_annotations:
              summary: Nodes in service fail a rule that has released them.
              description: >-
                40 node(s) fail rule cni, which acts only at bootstrap. New nodes may be held.
                See `kubectl readiness status cni`.

  - name: an override alerts in its last half hour, and a suspended rule after an hour
    interval: 1m
    input_series:
      - {series: 'node_readiness_shim_ready{instance="shim"}', values: 1+0x130}
      - series: node_readiness_rule_override_end_timestamp_seconds{instance="shim", rule="gpu"}
        values: 7200+0x119 stale
      - {series: 'node_readiness_rule_suspended{instance="shim", rule="cni"}', values: 1+0x130}
      - {series: 'node_readiness_rule_suspended{instance="shim", rule="gpu"}', values: 0+0x130}
    alert_rule_test:
      - {eval_time: 89m, alertname: NodeReadinessOverrideEnding}
      - eval_time: 95m
        alertname: NodeReadinessOverrideEnding
        exp_alerts:
          - exp_labels: {severity: warning, rule: gpu}
            exp_annotations:
              summary: An override on all of a rule's nodes is about to end.
              description: In 25m 0s rule gpu holds failing nodes again. See `kubectl readiness status gpu`.
      - {eval_time: 121m, alertname: NodeReadinessOverrideEnding}
      - {eval_time: 59m, alertname: NodeReadinessRuleSuspended}
      - eval_time: 61m
        alertname: NodeReadinessRuleSuspended
        exp_alerts:
          - exp_labels: {severity: warning, rule: cni}
            exp_annotations:
              summary: A rule has been left suspended.
              description: Rule cni holds no failing node and releases no healthy one, not even a new one.
