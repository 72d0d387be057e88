# kubelet restarts until its node has joined. So the start of a boot does not count, and `kubeadm join` ends a failure.
probes:
  - condition: readiness.k8s.io/KubeletStable
    interval: 30s
    retryInterval: 10s
    restarts:
      units: [kubelet, k3s, k3s-agent, rke2-agent, rke2-server]
      count: 5
      within: 20m
      ignoreFirst: 5m

  # k3s and RKE2 run containerd within their own unit.
  - condition: readiness.k8s.io/RuntimeStable
    interval: 30s
    retryInterval: 10s
    restarts:
      units: [containerd, crio, k3s, k3s-agent, rke2-agent, rke2-server]
      count: 5
      within: 20m
      ignoreFirst: 5m
