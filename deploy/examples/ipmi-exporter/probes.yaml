# yaml-language-server: $schema=../../probes.schema.json
# ipmi_exporter on each node, asking the local BMC. A sensor's state is 0 for nominal, 1 for a warning and 2 for critical.
# A BMC is slow, and each probe makes the exporter ask it, so they run seldom.
probes:
  - condition: example.com/FansHealthy
    nodeSelector:
      matchLabels: {example.com/pool: metal}
    interval: 2m
    retryInterval: 1m
    timeout: 1m
    failReason: FanFailed
    metric: {url: "http://127.0.0.1:9290/metrics", name: ipmi_fan_speed_state, atMost: 1}

  - condition: example.com/PowerSuppliesHealthy
    nodeSelector:
      matchLabels: {example.com/pool: metal}
    interval: 2m
    retryInterval: 1m
    timeout: 1m
    failReason: PowerSupplyFailed
    metric:
      url: "http://127.0.0.1:9290/metrics"
      name: ipmi_sensor_state
      labels: {type: Power Supply}
      atMost: 1
