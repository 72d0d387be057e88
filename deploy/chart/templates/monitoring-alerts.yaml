{{- if .Values.monitoring.alerts.enabled }}
{{- $overrides := default dict .Values.monitoring.alerts.overrides }}
{{- $group := first (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- $names := list }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $names = append $names $rule.alert }}
  {{- $override := default dict (get $overrides $rule.alert) }}
  {{- if dig "enabled" true $override }}
    {{- $rules = append $rules (mergeOverwrite $rule (omit $override "enabled")) }}
  {{- end }}
{{- end }}
{{- range $name := keys $overrides }}
  {{- if not (has $name $names) }}
    {{- fail (printf "monitoring.alerts.overrides: there is no alert %q. The alerts are %s." $name (join ", " $names)) }}
  {{- end }}
{{- end -}}

apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: node-readiness
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml (mergeOverwrite (include "node-readiness.labels" . | fromYaml) (default dict .Values.monitoring.labels)) | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
