# The GPU operator's pods must run on a held node, or it is never released. In the operator's chart, add these to
# both daemonsets.tolerations and node-feature-discovery.worker.tolerations, and repeat the defaults there, since Helm
# replaces a list:
#   - {key: readiness.k8s.io/gpu, operator: Exists}
#   - {key: remediation.medik8s.io/self-node-remediation, operator: Exists}
#   - {key: medik8s.io/remediation, operator: Exists}
# Without the last two, a node that medik8s has rebooted keeps that tool's taint for ever. This rule also holds
# rebooted nodes, which have pods, so read docs/tasks/escalation.md before you add `escalate`.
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
