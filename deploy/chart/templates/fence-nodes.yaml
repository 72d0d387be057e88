{{- if .Values.fence.enabled -}}
{{- $ours := "^readiness[.]k8s[.]io/(agent$|held-|pending-|bootstrap-completed-)" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-fence
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to nodes/status can change labels and other metadata too.
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  {{- include "node-readiness.forAgents" . | nindent 2 }}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    {{- include "node-readiness.namesANode" . | nindent 4 }}
    - expression: variables.node == '' || variables.node == object.metadata.name
      reason: Forbidden
      messageExpression: "'the agent of ' + variables.node + ' may change only its own Node'"
    # The server itself rewrites managedFields on every write.
    - expression: >-
        {{- include "node-readiness.sameBut" (list "metadata" "['annotations', 'managedFields', 'resourceVersion']") | nindent 8 }}
      reason: Forbidden
      message: an agent may not change a Node's labels, owners, finalizers or other metadata
    - expression: >-
        variables.annotations.all(key,
          key in variables.oldAnnotations && variables.annotations[key] == variables.oldAnnotations[key] ||
          key.matches('{{ $ours }}'))
      reason: Forbidden
      message: an agent may set only the annotations readiness.k8s.io/agent, held-*, pending-* and bootstrap-completed-*
    - expression: >-
        variables.oldAnnotations.all(key, key in variables.annotations ||
          key.matches('{{ $ours }}'))
      reason: Forbidden
      message: an agent may remove only the annotations readiness.k8s.io/agent, held-*, pending-* and bootstrap-completed-*
    - expression: >-
        {{- include "node-readiness.sameBut" (list "spec" "['taints']") | nindent 8 }}
      reason: Forbidden
      message: an agent may change nothing in a Node's spec but taints
    - expression: >-
        object.spec.?taints.orValue([]).filter(t, !t.key.startsWith('readiness.k8s.io/')) ==
        oldObject.spec.?taints.orValue([]).filter(t, !t.key.startsWith('readiness.k8s.io/'))
      reason: Forbidden
      message: an agent may change only taints under readiness.k8s.io/
    - expression: >-
        {{- include "node-readiness.sameBut" (list "status" "['conditions']") | nindent 8 }}
      reason: Forbidden
      message: an agent may change nothing in a Node's status but conditions
    # Type by type, because a merge may reorder the list.
    - expression: >-
        ['Ready', 'NetworkUnavailable', 'MemoryPressure', 'DiskPressure', 'PIDPressure'].all(own,
          object.status.?conditions.orValue([]).filter(c, c.type == own) ==
          oldObject.status.?conditions.orValue([]).filter(c, c.type == own))
      reason: Forbidden
      message: an agent may not change Kubernetes' own conditions
---
{{ include "node-readiness.binding" (list . "node-readiness-fence" "Deny") }}
{{- end }}
