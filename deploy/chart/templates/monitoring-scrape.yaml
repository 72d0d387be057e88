{{- $monitors := .Values.monitoring.podMonitors }}
{{- if $monitors.enabled }}
{{- range $component := list "agent" "shim" }}
{{- if or (eq $component "shim") (and $.Values.agent.enabled $monitors.agents) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: node-readiness-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml (mergeOverwrite (include "node-readiness.labels" $ | fromYaml) (default dict $.Values.monitoring.labels)) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "node-readiness.selector" $component | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with $monitors.interval }}
      interval: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
