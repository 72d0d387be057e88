# yaml-language-server: $schema=../../probes.schema.json
probes:
  # The device plugin offers GPUs last, after the driver and the toolkit work. The GPU operator's
  # driver-ready file marks only the first of those stages, and is deleted when its validator stops.
  - condition: example.com/GPUReady
    nodeSelector:
      matchLabels: {example.com/pool: gpu}
    # Set `min` to the number fitted, to catch a card that has dropped off the bus.
    resource: {name: nvidia.com/gpu, min: 1}
