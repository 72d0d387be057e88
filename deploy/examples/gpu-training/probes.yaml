# yaml-language-server: $schema=../../probes.schema.json
# For nodes with eight NVIDIA GPUs and eight InfiniBand ports at 400 Gb/s. Change the label, the counts, the rate and
# the version to yours. It needs no root.
presets: [hardware, kernel, nvidia]
probes:
  # The preset learns what each node has. This also catches what a node has lacked from its first boot.
  - condition: example.com/FullyFitted
    nodeSelector:
      matchLabels: {example.com/pool: training}
    retryInterval: 10s
    timeout: 20s
    all:
      - pci: {vendor: "10de", class: "0302", count: 8}
      - rdma: {linkLayer: InfiniBand, count: 8, minRate: 400}

  - condition: example.com/DriverCurrent
    nodeSelector:
      matchLabels: {example.com/pool: training}
    interval: 1m
    file:
      path: /sys/module/nvidia/version
      content: {atLeastVersion: "550.90.07"}

  - condition: example.com/GPUsOffered
    nodeSelector:
      matchLabels: {example.com/pool: training}
    resource: {name: nvidia.com/gpu, min: 8}
