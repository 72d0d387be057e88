# The GPU operator's and the network operator's pods must run on a held node, or it is never released. Give them
#   {key: readiness.k8s.io/training, operator: Exists}
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: training
spec:
  dryRun: true
  nodeSelector:
    matchLabels: {example.com/pool: training}
  conditions:
    - {type: example.com/FullyFitted, requiredStatus: "True"}
    - {type: example.com/DriverCurrent, requiredStatus: "True"}
    - {type: example.com/GPUsOffered, requiredStatus: "True"}
    - {type: readiness.k8s.io/PCIHealthy, requiredStatus: "True"}
    - {type: readiness.k8s.io/RDMAHealthy, requiredStatus: "True"}
    - {type: readiness.k8s.io/EthernetStable, requiredStatus: "True"}
    - {type: readiness.k8s.io/MemoryHealthy, requiredStatus: "True"}
    - {type: readiness.k8s.io/StorageHealthy, requiredStatus: "True"}
    - {type: readiness.k8s.io/GPUHealthy, requiredStatus: "True"}
    - {type: readiness.k8s.io/HardwareHealthy, requiredStatus: "True"}
  enforcementMode: continuous
  recheckOnReboot: true
  # A port that has just come back may go again, and one job spans many nodes.
  releaseAfter: 2m
  # A switch that fails takes a port from every node below it.
  maxHeld: 10%
  taint: {key: readiness.k8s.io/training, effect: NoSchedule}
