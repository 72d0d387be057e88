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
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets]}
  matchConditions:
    - name: template-is-new-or-changing
      expression: >-
        !({{ include "node-readiness.cel.sameTemplate" . | indent 8 | trim }})
  mutations:
    # Tolerations are an atomic list, which an apply configuration may not change.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [{{ include "node-readiness.cel.missing" . | indent 10 | trim }}
          ].filter(missing, size(missing) > 0).map(missing, JSONPatch{
            op: 'add',
            path: '/spec/template/spec/tolerations',
            value: {{ include "node-readiness.cel.tolerations" . }} + missing
          })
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
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [daemonsets]}
  matchConditions:
    - name: template-is-unchanged
      expression: >-
        {{- include "node-readiness.cel.sameTemplate" . | nindent 8 }}
    - name: had-tolerations
      expression: has(oldObject.spec.template.spec.tolerations)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/template/spec/tolerations', value: oldObject.spec.template.spec.tolerations}]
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
