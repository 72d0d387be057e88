{{- if .Values.monitoring.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: node-readiness-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- /* Grafana's sidecar loads the ConfigMaps that have this label. */}}
    {{- toYaml (mergeOverwrite (include "node-readiness.labels" . | fromYaml) (dict "grafana_dashboard" "1") (default dict .Values.monitoring.labels)) | nindent 4 }}
data:
  node-readiness.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
