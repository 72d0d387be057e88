apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-readiness-shim
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-readiness-shim
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # It patches a rule only to remove the finalizer that node-readiness-controller leaves behind.
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules], verbs: [list, watch, patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-readiness-shim
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-readiness-shim}
subjects:
  - {kind: ServiceAccount, name: node-readiness-shim, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-shim
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a create by name; the fence does.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [readiness-taints], verbs: [list, watch, update]}
  # It dates the escalation slots of deleted Nodes, and later frees them.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-shim
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-shim}
subjects:
  - {kind: ServiceAccount, name: node-readiness-shim, namespace: {{ .Release.Namespace | quote }}}
