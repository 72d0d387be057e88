# No new pod starts unwatched. Falco's DaemonSet must tolerate this taint.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: security-agent
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  conditions:
    - {type: example.com/FalcoReady, requiredStatus: "True"}
    - {type: example.com/FalcoRunning, requiredStatus: "True"}
  enforcementMode: continuous
  recheckOnReboot: true
  taint: {key: readiness.k8s.io/security-agent, effect: NoSchedule}
