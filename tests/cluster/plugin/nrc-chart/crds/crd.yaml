# No checks, none of our own fields, and status lists keyed by node, which is what fills managedFields.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodereadinessrules.readiness.node.x-k8s.io}
spec:
  group: readiness.node.x-k8s.io
  scope: Cluster
  names: {kind: NodeReadinessRule, plural: nodereadinessrules, shortNames: [nrr]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                nodeSelector: {type: object, properties: {matchLabels: &any {x-kubernetes-preserve-unknown-fields: true}, matchExpressions: *any}}
                conditions: *any
                conditionPolicy: *any
                enforcementMode: *any
                taint: *any
                dryRun: *any
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                appliedNodes: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                nodeEvaluations:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [nodeName]
                  items:
                    type: object
                    required: [nodeName]
                    properties: {nodeName: {type: string}}
                    x-kubernetes-preserve-unknown-fields: true
