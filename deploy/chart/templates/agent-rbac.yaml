apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-readiness-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-readiness-agent
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
rules:
  # RBAC cannot say "its own Node"; the fence does.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules, resourceslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-readiness-agent
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-readiness-agent}
subjects:
  {{- include "node-readiness.agentSubjects" . | nindent 2 }}

{{- /* A Node has no namespace, so its Events go in "default". */}}
{{- $grants := list
  (dict "name" "slots" "namespace" .Release.Namespace "group" "coordination.k8s.io" "resource" "leases" "verbs" "list, watch, create, delete")
  (dict "name" "events" "namespace" "default" "group" "" "resource" "events" "verbs" "create")
}}
{{- range uniq (default list .Values.agent.podProbeNamespaces) }}
{{- $grants = append $grants (dict "name" "pods" "namespace" . "group" "" "resource" "pods" "verbs" "list, watch") }}
{{- end }}
{{- range $grants }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-agent-{{ .name }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "node-readiness.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [{{ quote .group }}], resources: [{{ .resource }}], verbs: [{{ .verbs }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-agent-{{ .name }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "node-readiness.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-agent-{{ .name }}}
subjects:
  {{- include "node-readiness.agentSubjects" $ | nindent 2 }}
{{- end }}
