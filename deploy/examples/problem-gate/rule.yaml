# Takes a node out of service while it has a problem. A node that reports nothing stays in service.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: problems
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  conditions:
    - {type: example.com/RootReadOnly, requiredStatus: "False", defaultStatus: "False"}
    - {type: example.com/LogDiskFull, requiredStatus: "False", defaultStatus: "False"}
    # From node-problem-detector, if that runs too.
    - {type: KernelDeadlock, requiredStatus: "False", defaultStatus: "False"}
  enforcementMode: continuous
  releaseAfter: 2m
  # A fault that every node shares must not close the cluster.
  maxHeld: 3
  taint: {key: readiness.k8s.io/problems, effect: NoSchedule}
