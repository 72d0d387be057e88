# While the exporter is down the conditions are Unknown, which holds the node too. So it must tolerate this taint.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: chassis
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {example.com/pool: metal}
  conditions:
    - {type: example.com/FansHealthy, requiredStatus: "True"}
    - {type: example.com/PowerSuppliesHealthy, requiredStatus: "True"}
  enforcementMode: continuous
  holdAfter: 5m
  # One power feed serves a whole rack.
  maxHeld: 2
  taint: {key: readiness.k8s.io/chassis, effect: NoSchedule}
