# Until a driver has registered, the scheduler does not know how many volumes the node can attach.
# The driver's DaemonSet must tolerate this taint.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: storage
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  conditions:
    - {type: example.com/StorageReady, requiredStatus: "True"}
  enforcementMode: bootstrap-only
  taint: {key: readiness.k8s.io/storage, effect: NoSchedule}
