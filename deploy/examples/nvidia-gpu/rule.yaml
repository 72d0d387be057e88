# The GPU operator's pods must run on a held node, or it is never released. In the operator's chart, add
#   {key: readiness.k8s.io/gpu, operator: Exists}
# to both daemonsets.tolerations and node-feature-discovery.worker.tolerations.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: gpu
spec:
  dryRun: true
  # Use a label that the node registers with. Those of feature discovery arrive after pods have.
  nodeSelector:
    matchLabels: {example.com/pool: gpu}
  conditions:
    - {type: example.com/GPUReady, requiredStatus: "True"}
  enforcementMode: bootstrap-only
  recheckOnReboot: true
  taint: {key: readiness.k8s.io/gpu, effect: NoSchedule}
