apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-eviction-warning
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodereadinessrules]}
  validations:
    - expression: >-
        object.spec.taint.effect != 'NoExecute' || has(object.spec.maxHeld) ||
        has(dyn(object.metadata).deletionTimestamp)
      message: >-
        this NoExecute rule has no spec.maxHeld, so one fault that all its nodes share evicts their pods at once;
        set spec.maxHeld to the number of nodes that you can lose
---
{{ include "node-readiness.binding" (list . "node-readiness-eviction-warning" "Warn") }}
