# yaml-language-server: $schema=../../probes.schema.json
probes:
  - condition: example.com/CiliumReady
    http:
      url: http://127.0.0.1:9879/healthz
      # Without this header Cilium reports itself unhealthy whenever the API server is away.
      headers: {require-k8s-connectivity: "false"}
