# One image holds the agent and the shim. None is published: docs/tasks/install-daemonset.md shows how to build it.
image:
  repository: node-readiness
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # As in a pod: [{name: my-registry}]
  pullSecrets: []

# Where the pods find the API server. With an empty host they use the `kubernetes` Service, whose address
# works only once kube-proxy, or the CNI that replaces it, runs on the node.
apiServer:
  host: ""
  port: 6443

# What the agents check, as in a probe file (docs/reference/probes.md). A change rolls out with the DaemonSet.
# Quote text that looks like a number or a boolean, such as "0755" or "yes".
#   - condition: example.com/CNIReady
#     http: {url: "http://127.0.0.1:9099/readiness"}
probes: []
# The same, by name. Helm replaces a list but merges a map, so each team's values file can bring a set of its own.
#   storage:
#     - {condition: example.com/ScratchMounted, mount: {path: /mnt/scratch}}
probeSets: {}
# Ready-made probes: any of host, hardware, kernel, runtime and nvidia (docs/tasks/host.md, hardware.md, watch-the-logs.md).
# They hold nothing until a rule names them.
presets: []

agent:
  # false leaves out the DaemonSet, for clusters whose agents all run under systemd.
  enabled: true
  # Runs the agent as root, which `exec`, `cri` and `nvidia` probes need. Read docs/reference/security.md first.
  hostAccess: false
  # The namespaces that `pod` probes look into. Every node can then read the pod specs there.
  podProbeNamespaces: []
  # A Secret in the release's namespace, whose keys are the files of `secretHeaders` and `secretEnv`.
  probeSecret: ""
  # The conditions or events whose probes only seem to hold a credential. Anyone who may view pods can read them.
  notSecret: []
  # The groups that may read the host's logs: adm, and systemd-journal on Red Hat's. Given only if a probe reads one.
  logGroups: [4, 190]
  # Logs to the host's journal as well as to the container's log.
  journal: true
  # None, for a host whose / is not a shared mount. The agent then sees only the mounts that were there at its start.
  mountPropagation: HostToContainer
  # As in a pod, such as {type: Unconfined}. Empty means the runtime's default, or Unconfined with hostAccess.
  appArmorProfile: {}
  # Health and metrics, on the node's network.
  port: 9862
  maxUnavailable: 10%
  # How long an updated agent must stay ready before the rollout moves on.
  minReadySeconds: 5
  priorityClassName: system-node-critical
  # A node without an agent is never released, so narrow this with care.
  nodeSelector: {}
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  # The agent needs a third of this request; the rest, and the limit, are for the programs of exec probes.
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}

shim:
  # Health and metrics, on the node's network.
  port: 9863
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  # Enough for 5,000 nodes and 20 rules (docs/internals/performance.md).
  resources:
    requests: {cpu: 20m, memory: 48Mi}

# Keeps both pods off Fargate and virtual-kubelet nodes, on top of their `affinity`.
avoidVirtualNodes: true

# The ResourceQuota without which GKE refuses pods of critical priority (docs/tasks/platforms.md).
criticalPodQuota:
  enabled: true

# Lets both pods use a SecurityContextConstraints, and the agent read the host under SELinux.
openshift:
  enabled: false
  scc: privileged

# Confines each agent to its own Node, and the shim to reporting (docs/reference/admission.md).
fence:
  enabled: true

# Queues the agents' requests in a priority level of their own (docs/internals/performance.md).
flowControl:
  enabled: true
  # Their part of the API server. Kubernetes' own levels have 245 shares between them.
  shares: 2

# Gives DaemonSets a toleration for each rule's taint (docs/reference/admission.md).
autoTolerate:
  enabled: false
  # The MutatingAdmissionPolicy version: v1, v1beta1 or v1alpha1. Empty asks the cluster.
  apiVersion: ""

# For the Prometheus Operator and Grafana (docs/tasks/monitoring.md).
monitoring:
  # Added to each object below, for a Prometheus that selects by label: {release: kube-prometheus-stack}
  labels: {}
  podMonitors:
    enabled: false
    # false scrapes the shim alone, which is enough for every alert.
    agents: true
    # Empty means Prometheus' own.
    interval: ""
  alerts:
    enabled: false
    # By alert: {NodeReadinessHeldTooLong: {for: 1h, labels: {severity: info}}, NodeReadinessShimDown: {enabled: false}}
    overrides: {}
  dashboard:
    enabled: false
