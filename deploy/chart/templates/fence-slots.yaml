{{- if .Values.fence.enabled -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-fence-slots
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Keeps the kubelets' heartbeats, which are Leases too, from being evaluated at all.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [leases]}
  matchConditions:
    - name: is-an-agent
      expression: >-
        {{- include "node-readiness.isAgent" . | nindent 8 }}
  variables:
    - name: node
      expression: >-
        {{- include "node-readiness.agentsNode" . | nindent 8 }}
    - {name: lease, expression: "request.operation == 'DELETE' ? oldObject : object"}
    - {name: rule, expression: "variables.lease.metadata.?labels[?'readiness.k8s.io/rule-uid'].orValue('')"}
  validations:
    {{- include "node-readiness.namesANode" . | nindent 4 }}
    - expression: >-
        variables.rule != '' && variables.lease.metadata.name.startsWith(variables.rule + '-') &&
        variables.lease.metadata.name.substring(size(variables.rule) + 1).matches('^[0-9]+$')
      reason: Forbidden
      message: an agent may touch only slots, which are named <rule uid>-<number> and labelled readiness.k8s.io/rule-uid
    - expression: variables.lease.?spec.?holderIdentity.orValue('') == variables.node
      reason: Forbidden
      messageExpression: "'the agent of ' + variables.node + ' may take and free only slots that name its own node'"
    # The slot of an escalation is meant to outlive its Node. The shim deletes it.
    - expression: >-
        request.operation == 'DELETE' || !variables.rule.endsWith('-stuck') ||
        !has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)
      reason: Forbidden
      message: the slot of an escalation must have no owner and no finalizer
    # Anything else could keep a slot taken after its Node is gone.
    - expression: >-
        request.operation == 'DELETE' || variables.rule.endsWith('-stuck') ||
        !has(object.metadata.finalizers) && size(object.metadata.?ownerReferences.orValue([])) == 1 &&
        object.metadata.ownerReferences.all(owner,
          owner.apiVersion == 'v1' && owner.kind == 'Node' && owner.name == variables.node &&
          !owner.?blockOwnerDeletion.orValue(false))
      reason: Forbidden
      message: a slot must be owned by the agent's Node alone, with no finalizer and no blockOwnerDeletion
---
{{ include "node-readiness.binding" (list . "node-readiness-fence-slots" "Deny") }}
{{- end }}
