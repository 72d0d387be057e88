# A sample for /etc/node-readiness/probes.d/. Try it with `node-readiness-agent check`.
probes:
  - condition: example.com/RuntimeReady
    cri: {socket: /run/containerd/containerd.sock}
  - condition: example.com/DataMounted
    mount: {path: /var/lib/data}
  - condition: example.com/ScannerRunning
    systemd: {unit: falco.service}
