# A Prometheus rules file, and the source of the chart's PrometheusRule. docs/tasks/runbooks.md says what to do about each alert.
#
# Agents serve most of these names too, each for its own node. The join with node_readiness_shim_ready keeps
# the fleet's figures whatever the jobs are called, and drops them while they are old. `max` makes two shims
# count as one. `cluster` matters only where one Prometheus sees several.
groups:
  - name: node-readiness
    rules:
      - alert: NodeReadinessHeldTooLong
        expr: |
          time() - min by (cluster, rule) (
            node_readiness_rule_oldest_hold_timestamp_seconds and ignoring (rule) node_readiness_shim_ready == 1
          ) > 30 * 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A node has been held for too long.
          description: >-
            Rule {{ $labels.rule }} has held a node for {{ $value | humanizeDuration }}.
            See `kubectl readiness status {{ $labels.rule }}`.

      # The alert above keeps firing, or stays silenced, while one node awaits repair. This one is new for each later hold.
      - alert: NodeReadinessAnotherHeldTooLong
        expr: |
          count_values by (cluster, rule) ("since", max by (cluster, rule) (
            node_readiness_rule_latest_long_hold_timestamp_seconds > node_readiness_rule_oldest_hold_timestamp_seconds
              and ignoring (rule) node_readiness_shim_ready == 1
          ))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: One more node has been held for too long.
          description: >-
            Rule {{ $labels.rule }} has also held a node since {{ $labels.since | humanizeTimestamp }}.
            See `kubectl readiness status {{ $labels.rule }}`.

      - alert: NodeReadinessReleasedButFailing
        expr: |
          max by (cluster, rule) (
            node_readiness_rule_released_failing_nodes{reason="bootstrap_complete"}
              and ignoring (rule, reason) node_readiness_shim_ready == 1
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes in service fail a rule that has released them.
          description: >-
            {{ $value }} node(s) fail rule {{ $labels.rule }}, which acts only at bootstrap. New nodes may be held.
            See `kubectl readiness status {{ $labels.rule }}`.

      - alert: NodeReadinessOverrideEnding
        expr: |
          min by (cluster, rule) (
            node_readiness_rule_override_end_timestamp_seconds and ignoring (rule) node_readiness_shim_ready == 1
          ) - time() < 30 * 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An override on all of a rule's nodes is about to end.
          description: >-
            In {{ $value | humanizeDuration }} rule {{ $labels.rule }} holds failing nodes again.
            See `kubectl readiness status {{ $labels.rule }}`.

      - alert: NodeReadinessRuleSuspended
        expr: |
          max by (cluster, rule) (node_readiness_rule_suspended and ignoring (rule) node_readiness_shim_ready == 1) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A rule has been left suspended.
          description: >-
            Rule {{ $labels.rule }} holds no failing node and releases no healthy one, not even a new one.

      - alert: NodeReadinessBudgetExhausted
        expr: |
          max by (cluster, rule) (
            node_readiness_rule_deferred_nodes{reason="budget"} and ignoring (rule, reason) node_readiness_shim_ready == 1
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Failing nodes still take pods.
          description: >-
            Rule {{ $labels.rule }} has no free slot of its maxHeld, so {{ $value }} failing node(s) stay in service.
            See `kubectl readiness status {{ $labels.rule }}`.

      - alert: NodeReadinessNodeEscalated
        expr: |
          max by (cluster, rule) (
            node_readiness_rule_escalated_nodes and ignoring (rule) node_readiness_shim_ready == 1
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A rule has given up on a node.
          description: >-
            Rule {{ $labels.rule }} has escalated {{ $value }} node(s), which a repair tool may now replace.
            See `kubectl readiness status {{ $labels.rule }}`.

      - alert: NodeReadinessNodeQuarantined
        expr: |
          max by (cluster, rule) (
            node_readiness_rule_quarantined_nodes and ignoring (rule) node_readiness_shim_ready == 1
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A node keeps failing, and waits for a person.
          description: >-
            Rule {{ $labels.rule }} has quarantined {{ $value }} node(s).
            See `kubectl readiness status {{ $labels.rule }}`.

      - alert: NodeReadinessUnclaimedTaint
        expr: |
          max by (cluster) (node_readiness_unclaimed_taint_nodes and node_readiness_shim_ready == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node is held by a taint that nothing will remove.
          description: >-
            {{ $value }} node(s) have a readiness taint that no rule claims.
            See `kubectl readiness status`.

      - alert: NodeReadinessAgentSilent
        expr: |
          max by (cluster) (
            node_readiness_agents{state="silent"} and ignoring (state) node_readiness_shim_ready == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An agent has stopped reporting.
          description: >-
            {{ $value }} agent(s) have missed two heartbeats, so nothing moves their nodes' taints.
            See `kubectl readiness doctor`.

      - alert: NodeReadinessRuleNotEnforced
        expr: |
          max by (cluster, rule, reason) (
            node_readiness_rule_failed_nodes{reason=~"AgentAbsent|TaintMismatch"}
              and ignoring (rule, reason) node_readiness_shim_ready == 1
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A rule is not enforced on some nodes.
          description: >-
            Rule {{ $labels.rule }} fails on {{ $value }} node(s) with {{ $labels.reason }}.
            Its status.failedNodes names them.

      - alert: NodeReadinessCertificateExpiring
        expr: |
          min by (cluster) (node_readiness_certificate_expiry_timestamp_seconds) - time() < 14 * 24 * 60 * 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An agent's client certificate is about to expire.
          description: >-
            The first certificate {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }}.
            `kubectl readiness doctor` names the nodes, and `kubectl readiness enroll` renews.

      - alert: NodeReadinessProbesInvalid
        expr: |
          min by (cluster) (node_readiness_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An agent's probe files are invalid.
          description: >-
            The other files run. After a reboot, the broken file's conditions have no pass.
            `kubectl readiness doctor` names the nodes.

      - alert: NodeReadinessRuleInvalid
        expr: |
          min by (cluster, rule) (node_readiness_rule_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A rule cannot be applied.
          description: >-
            Rule {{ $labels.rule }} adds and removes nothing. Its Degraded condition names the fault.

      - alert: NodeReadinessShimDown
        expr: |
          max by (cluster) (node_readiness_shim_ready) == 0 or absent(node_readiness_shim_ready)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No ready shim is being scraped.
          description: >-
            Nodes are still gated, but rule status is old and the alerts on holds, budgets and agents cannot fire.
