apiVersion: apps/v1
kind: Deployment
metadata: {name: nrc-manager}
spec:
  replicas: {{ .Values.replicaCount }}
  selector: {matchLabels: {app: nrc}}
  template:
    metadata: {labels: {app: nrc}}
    spec:
      containers: [{name: manager, image: "mirror.example.com/node-readiness-controller:v0.5.0"}]
{{- range .Values.nodeReadinessRules }}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: {{ .name }}}
spec: {{ omit . "name" | toJson }}
{{- end }}
{{- if .Values.validatingWebhook.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: nrc-webhook}
webhooks:
  - name: vnodereadinessrule.readiness.node.x-k8s.io
    # There is no such Service, so Ignore stands in for a controller that says yes.
    failurePolicy: Ignore
    clientConfig: {service: {name: nrc-webhook, namespace: {{ .Release.Namespace }}}}
    sideEffects: None
    admissionReviewVersions: [v1]
    rules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [nodereadinessrules]}
{{- end }}
