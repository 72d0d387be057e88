{{- if .Values.autoTolerate.enabled -}}
{{- $api := printf "admissionregistration.k8s.io/%s" (include "node-readiness.mutatingVersion" .) -}}
# Adds tolerations, but only to a pod template that is new or changing anyway, so it never starts a rollout.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: node-readiness-auto-tolerate
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  {{- include "node-readiness.forDaemonSets" "CREATE, UPDATE" | nindent 2 }}
    # A malformed entry would make the DaemonSet invalid, and a foreign key is not ours to tolerate.
    - name: taints
      expression: >-
        params.?data.?taints.orValue('').split(',').map(entry, entry.trim())
          .filter(entry, entry.matches(
            '^readiness[.]k8s[.]io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?:(NoSchedule|PreferNoSchedule|NoExecute)$'))
          .map(entry, {'key': entry.split(':')[0], 'operator': 'Exists', 'effect': entry.split(':')[1]})
    # An Equal toleration does not count: a node may carry the taint with any value.
    - name: missing
      expression: >-
        variables.taints.filter(taint,
          (variables.wantsAll || taint.key in variables.wantedKeys) &&
          !variables.tolerations.exists(t,
            t.?operator.orValue('') == 'Exists' &&
            t.?key.orValue('') in ['', taint.key] && t.?effect.orValue('') in ['', taint.effect]))
  mutations:
    # Tolerations are an atomic list, which an apply configuration may not change.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.sameTemplate || size(variables.missing) == 0 ? [] :
          [JSONPatch{op: 'add', path: '/spec/template/spec/tolerations', value: variables.tolerations + variables.missing}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: node-readiness-auto-tolerate
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  policyName: node-readiness-auto-tolerate
  paramRef: {name: readiness-taints, namespace: {{ .Release.Namespace | quote }}, parameterNotFoundAction: Allow}
---
# Puts back what was added earlier when the same manifest is applied again. It is a policy of its own, with no
# parameter, so that it also works while the ConfigMap is missing. At most one of the two acts on a request.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: node-readiness-keep-tolerations
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  {{- include "node-readiness.forDaemonSets" "UPDATE" | nindent 2 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.sameTemplate && has(oldObject.spec.template.spec.tolerations) ?
          [JSONPatch{op: 'add', path: '/spec/template/spec/tolerations', value: oldObject.spec.template.spec.tolerations}] : []
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: node-readiness-keep-tolerations
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  policyName: node-readiness-keep-tolerations
{{- end }}
