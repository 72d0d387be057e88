# yaml-language-server: $schema=../../probes.schema.json
# The agent is on the host's network, so run dcgm-exporter with hostNetwork: true.
# GPUs from before the A100 remap no rows. For those, drop the first two checks, or the condition stays Unknown.
probes:
  - condition: example.com/GPUMetricsHealthy
    nodeSelector:
      matchLabels: {example.com/pool: gpu}
    interval: 30s
    retryInterval: 10s
    timeout: 20s
    all:
      - failReason: RowRemapFailed
        metric: {url: "http://127.0.0.1:9400/metrics", name: DCGM_FI_DEV_ROW_REMAP_FAILURE, atMost: 0}
      - failReason: GPUMemoryError
        metric:
          url: "http://127.0.0.1:9400/metrics"
          name: DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS
          rises: {by: 1, within: 24h}
      - failReason: PCIeReplays
        metric:
          url: "http://127.0.0.1:9400/metrics"
          name: DCGM_FI_DEV_PCIE_REPLAY_COUNTER
          rises: {by: 100, within: 10m}
      # Set it to your model's slowdown temperature, from `nvidia-smi -q -d TEMPERATURE`.
      - failReason: GPUTooHot
        metric: {url: "http://127.0.0.1:9400/metrics", name: DCGM_FI_DEV_GPU_TEMP, atMost: 90}
