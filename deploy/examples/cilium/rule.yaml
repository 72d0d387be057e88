# Cilium's agent tolerates every taint, so it starts on a held node.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: cilium
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  conditions:
    - {type: example.com/CiliumReady, requiredStatus: "True"}
  enforcementMode: bootstrap-only
  recheckOnReboot: true
  taint: {key: readiness.k8s.io/cilium, effect: NoSchedule}
