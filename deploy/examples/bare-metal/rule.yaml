# A time server fails for every node at once, so the clock belongs in a bootstrap-only rule: see docs/tasks/host.md.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: bare-metal
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {example.com/pool: metal}
  conditions:
    - {type: example.com/RAIDHealthy, requiredStatus: "True"}
    - {type: example.com/BondUp, requiredStatus: "True"}
    - {type: example.com/BondRedundant, requiredStatus: "True"}
  enforcementMode: continuous
  recheckOnReboot: true
  # A switch can fail many nodes at once.
  maxHeld: 2
  taint: {key: readiness.k8s.io/bare-metal, effect: NoSchedule}
