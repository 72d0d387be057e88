{{- if .Values.fence.enabled -}}
# The shim runs on some node, and with its token that node could otherwise suspend or enforce any rule.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-fence-shim
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Rules have no namespace, so this narrows only the ConfigMaps and Leases.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [nodereadinessrules]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [leases]}
  matchConditions:
    - name: is-the-shim
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:{{ .Release.Namespace }}:node-readiness-shim'
  validations:
    - expression: request.operation != 'CREATE' || object.metadata.name == 'readiness-taints'
      reason: Forbidden
      message: the shim may create only the ConfigMap readiness-taints
    - expression: request.resource.resource != 'leases' || request.name.matches('-stuck-[0-9]+$')
      reason: Forbidden
      message: the shim may touch only the slots of escalations
    - expression: >-
        request.resource.resource != 'leases' || request.operation != 'UPDATE' ||
        dyn(object).spec == dyn(oldObject).spec &&
        {{- include "node-readiness.sameBut" (list "metadata" "['annotations', 'managedFields', 'resourceVersion']") | nindent 8 }} &&
        dyn(object.metadata).?annotations[?'readiness.k8s.io/node-uid'] ==
          dyn(oldObject.metadata).?annotations[?'readiness.k8s.io/node-uid']
      reason: Forbidden
      message: the shim may change only a slot's annotations, and not which Node it is for
    - expression: >-
        request.resource.resource != 'nodereadinessrules' ||
        dyn(object).spec == dyn(oldObject).spec &&
        {{- include "node-readiness.sameBut" (list "metadata" "['finalizers', 'managedFields', 'resourceVersion']") | nindent 8 }} &&
        dyn(object.metadata).?finalizers.orValue([]) ==
          dyn(oldObject.metadata).?finalizers.orValue([]).filter(f, f != 'readiness.node.x-k8s.io/cleanup-taints')
      reason: Forbidden
      message: the shim may change a rule only by removing the finalizer readiness.node.x-k8s.io/cleanup-taints
---
{{ include "node-readiness.binding" (list . "node-readiness-fence-shim" "Deny") }}
{{- end }}
