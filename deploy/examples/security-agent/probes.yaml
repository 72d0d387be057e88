# yaml-language-server: $schema=../../probes.schema.json
probes:
  # Needs the chart value agent.podProbeNamespaces: [falco].
  - condition: example.com/FalcoReady
    pod: {namespace: falco, daemonSet: falco}
  # Notices a crash without waiting for kubelet to report it.
  - condition: example.com/FalcoRunning
    process: {name: falco}
