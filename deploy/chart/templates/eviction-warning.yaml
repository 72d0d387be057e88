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
        this NoExecute rule has no spec.maxHeld, so it holds at most 10% of its nodes at a time;
        set spec.maxHeld to what you can lose, or to "100%" for no limit
---
{{ include "node-readiness.binding" (list . "node-readiness-eviction-warning" "Warn") }}
