{{- /* What an agent's write to a Node must satisfy. A match condition runs them too, so they use no variables. */ -}}
{{- define "node-readiness.nodeChecks" -}}
{{- $ours := "^readiness[.]k8s[.]io/(agent$|history$|held-|pending-|recent-holds-|bootstrap-completed-)" }}
# The server itself rewrites managedFields on every write.
- expression: >-
    {{- include "node-readiness.sameBut" (list "metadata" "['annotations', 'managedFields', 'resourceVersion']") | nindent 4 }}
  reason: Forbidden
  message: an agent may not change a Node's labels, owners, finalizers or other metadata
- expression: >-
    object.metadata.?annotations.orValue({}).all(key,
      oldObject.metadata.?annotations[?key] == optional.of(object.metadata.annotations[key]) ||
      key.matches('{{ $ours }}'))
  reason: Forbidden
  message: an agent may set only the annotations readiness.k8s.io/agent, history, held-*, pending-*, recent-holds-* and bootstrap-completed-*
- expression: >-
    oldObject.metadata.?annotations.orValue({}).all(key, key in object.metadata.?annotations.orValue({}) ||
      key.matches('{{ $ours }}'))
  reason: Forbidden
  message: an agent may remove only the annotations readiness.k8s.io/agent, history, held-*, pending-*, recent-holds-* and bootstrap-completed-*
- expression: >-
    {{- include "node-readiness.sameBut" (list "spec" "['taints']") | nindent 4 }}
  reason: Forbidden
  message: an agent may change nothing in a Node's spec but taints
- expression: >-
    object.spec.?taints.orValue([]).filter(t, !t.key.matches('^{{ include "node-readiness.taintKey" . }}$')) ==
    oldObject.spec.?taints.orValue([]).filter(t, !t.key.matches('^{{ include "node-readiness.taintKey" . }}$'))
  reason: Forbidden
  message: an agent may change only taints under readiness.k8s.io/, and Cluster Autoscaler's that are named readiness-*
# The status is most of a Node, and in a write to the Node itself the server has already put the old one back.
- expression: >-
    request.?subResource.orValue('') == '' ||
    {{- include "node-readiness.sameBut" (list "status" "['conditions']") | nindent 4 }}
  reason: Forbidden
  message: an agent may change nothing in a Node's status but conditions
# Type by type, because a merge may reorder the list.
- expression: >-
    request.?subResource.orValue('') == '' ||
    ['Ready', 'NetworkUnavailable', 'MemoryPressure', 'DiskPressure', 'PIDPressure'].all(own,
      object.status.?conditions.orValue([]).filter(c, c.type == own) ==
      oldObject.status.?conditions.orValue([]).filter(c, c.type == own))
  reason: Forbidden
  message: an agent may not change Kubernetes' own conditions
{{- end }}

{{- if .Values.fence.enabled -}}
{{- $checks := include "node-readiness.nodeChecks" . | trim -}}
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
  # For a request that matches, the server converts the Node for CEL four times instead of once. So a write that
  # passes every check does not match, and the validations below only run to say why one is denied.
  matchConditions:
    - name: an-agent-oversteps
      expression: |-
        ({{ include "node-readiness.isAgent" . | indent 8 | trim }}) && !(
          ({{ include "node-readiness.agentsNode" . | indent 10 | trim }}) == object.metadata.name
          {{- range fromYamlArray $checks }}
          && ({{ required "a check of the fence has no expression" .expression | indent 10 | trim }})
          {{- end }})
  variables:
    - name: node
      expression: >-
        {{- include "node-readiness.agentsNode" . | nindent 8 }}
  validations:
    {{- include "node-readiness.namesANode" . | nindent 4 }}
    - expression: variables.node == '' || variables.node == object.metadata.name
      reason: Forbidden
      messageExpression: "'the agent of ' + variables.node + ' may change only its own Node'"
    {{- $checks | nindent 4 }}
---
{{ include "node-readiness.binding" (list . "node-readiness-fence" "Deny") }}
{{- end }}
