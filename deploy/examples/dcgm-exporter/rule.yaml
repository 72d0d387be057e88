# While the exporter is down the condition is Unknown, which holds the node too. So the exporter, and the driver that it
# needs, must tolerate this taint.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: gpu-metrics
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {example.com/pool: gpu}
  conditions:
    - {type: example.com/GPUMetricsHealthy, requiredStatus: "True"}
  enforcementMode: continuous
  # Long enough for the exporter to restart.
  holdAfter: 3m
  maxHeld: 10%
  taint: {key: readiness.k8s.io/gpu-metrics, effect: NoSchedule}
