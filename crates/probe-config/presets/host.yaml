# Nothing here needs root or a log, and a pod that reaches a limit of its own fails none of them.
x-table: &table {interval: 30s, retryInterval: 10s}
probes:
  - {<<: *table, condition: readiness.k8s.io/PIDsAvailable, usage: {of: pids, atMost: 95%}}
  - {<<: *table, condition: readiness.k8s.io/OpenFilesAvailable, usage: {of: files, atMost: 95%}}
  - {<<: *table, condition: readiness.k8s.io/ConntrackAvailable, usage: {of: conntrack, atMost: 95%}}

  - {event: PIDsLow, interval: 2m, usage: {of: pids, atMost: 80%}}
  - {event: OpenFilesLow, interval: 2m, usage: {of: files, atMost: 80%}}
  - {event: ConntrackLow, interval: 2m, usage: {of: conntrack, atMost: 80%}}

  # A run may start systemd-timedated. The kernel takes hours to give up on a clock, so a pass is seldom repeated.
  - condition: readiness.k8s.io/ClockSynchronized
    interval: 15m
    retryInterval: 5s
    timeout: 30s
    failureThreshold: 2
    clock: {}

  # Three failures take a minute, so a restart passes unnoticed.
  - condition: readiness.k8s.io/KubeletResponsive
    interval: 30s
    retryInterval: 3s
    http: {url: "http://127.0.0.1:10248/healthz"}

  # It takes two runs, since a restart of the runtime or one slow unmount is no fault.
  - condition: readiness.k8s.io/RuntimeRunning
    interval: 1m
    retryInterval: 15s
    timeout: 2m
    failureThreshold: 2
    hung: {tasks: '^(?:containerd|crio|dockerd)$', for: 90s, mustRun: true}

  - condition: readiness.k8s.io/LoopbackUp
    interval: 5m
    retryInterval: 10s
    failureThreshold: 1
    interface: {name: lo}
