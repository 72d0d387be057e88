# Generated from deploy/chart with its default values by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: node-readiness
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: node-readiness/crds/nodereadinessrules.yaml
# Generated from crates/rules/src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
  name: nodereadinessrules.readiness.node.x-k8s.io
spec:
  group: readiness.node.x-k8s.io
  names:
    kind: NodeReadinessRule
    plural: nodereadinessrules
    shortNames:
    - nrr
    singular: nodereadinessrule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.enforcementMode
      name: Mode
      type: string
    - jsonPath: .spec.taint.key
      name: Taint
      type: string
    - jsonPath: .spec.taint.effect
      name: Effect
      type: string
    - jsonPath: .spec.dryRun
      name: DryRun
      type: boolean
    - jsonPath: .status.summary.matched
      name: Matched
      type: integer
    - jsonPath: .status.summary.held
      name: Held
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps pods off the nodes that it selects until their conditions are met.
        properties:
          spec:
            description: >-
              The conditions that a node must meet, and the taint that keeps pods away until
              it does.
            properties:
              conditionPolicy:
                description: >-
                  Whether all conditions must be met (allOf, the default) or one is enough
                  (anyOf). Immutable.
                enum:
                - allOf
                - anyOf
                type: string
              conditions:
                description: The Node conditions to meet. Immutable.
                items:
                  properties:
                    defaultStatus:
                      description: How the condition counts on a node that lacks it. Unknown if omitted.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    maxAge:
                      description: >-
                        How old its heartbeat may be before its writer counts as dead and it as stale.
                        At least 5s.
                      maxLength: 32
                      type: string
                    requiredStatus:
                      description: The status that meets the requirement.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The condition's type, such as example.com/GPUReady.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - requiredStatus
                  - type
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dryRun:
                default: false
                description: Evaluate and report, but add and remove nothing.
                type: boolean
              enforcementMode:
                description: >-
                  bootstrap-only holds a node until it first meets the conditions; continuous
                  holds it whenever it does not. Immutable.
                enum:
                - bootstrap-only
                - continuous
                type: string
              escalate:
                description: >-
                  Sets a Node condition once a hold has lasted too long, for a person or a repair
                  tool to act on.
                properties:
                  after:
                    description: How long the rule must have held the node, such as 30m.
                    maxLength: 32
                    type: string
                  condition:
                    description: The condition to set until the release. readiness.k8s.io/Stuck if omitted.
                    maxLength: 316
                    type: string
                  maxNodes:
                    description: >-
                      The most nodes that may be escalated at once, counting deleted ones as `per`
                      says. 1 if omitted.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                  per:
                    description: >-
                      For how long after its deletion an escalated Node still counts against
                      maxNodes. 24h if omitted.
                    maxLength: 32
                    type: string
                  status:
                    description: The status to give it. True if omitted.
                    enum:
                    - "True"
                    - "False"
                    - Unknown
                    type: string
                required:
                - after
                type: object
              holdAfter:
                description: >-
                  How long the conditions must stay unmet before an absent taint is added, such
                  as 30s.
                maxLength: 32
                type: string
              maxHeld:
                description: "The most nodes that the rule may take out of service at once: a number, or a percentage such as 30% of its nodes that have been open to pods. Nodes that register tainted, reboot or are cordoned do not count. If omitted, 10% for NoExecute and otherwise 100%, which is no limit."
                maxLength: 16
                maximum: 2147483647.0
                minimum: 1.0
                x-kubernetes-int-or-string: true
              nodeSelector:
                description: The nodes that the rule applies to. Immutable.
                properties:
                  matchExpressions:
                    description: Tests on the node's labels.
                    items:
                      properties:
                        key:
                          description: The label to test.
                          maxLength: 317
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: One or more values for In and NotIn; none for the others.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 512
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Labels that the node must have, with these values.
                    maxProperties: 1024
                    type: object
                  unlessBootstrappedBy:
                    description: "For a bootstrap-only rule that replaces another: that rule's name. A node that has completed its bootstrap has completed this one's too."
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              quarantine:
                description: >-
                  Keeps a node that is held again and again out of service, until a person
                  acknowledges that. It needs maxHeld, and takes at most half of that, or one node.
                properties:
                  holds:
                    description: >-
                      The hold that does not end by itself, such as 3 for the third. Start-ups,
                      reboots and holds that begin under a cordon do not count.
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  within:
                    description: The time within which those holds must have begun, such as 24h.
                    maxLength: 32
                    type: string
                required:
                - holds
                - within
                type: object
              recheckOnReboot:
                description: >-
                  After a reboot, void the node's bootstrap and count conditions last written
                  before the boot as unmet.
                type: boolean
              releaseAfter:
                description: >-
                  How long the conditions must stay met before a present taint is removed, such
                  as 2m.
                maxLength: 32
                type: string
              suspend:
                description: "Freeze the rule: it adds and removes nothing, and keeps the taints that it owns."
                type: boolean
              taint:
                description: The taint that a held node carries. Immutable.
                properties:
                  effect:
                    description: NoSchedule, PreferNoSchedule or NoExecute, which also evicts running pods.
                    enum:
                    - NoSchedule
                    - PreferNoSchedule
                    - NoExecute
                    type: string
                  key:
                    description: >-
                      readiness.k8s.io/ and a name of 1 to 63 characters; or, for Cluster Autoscaler,
                      startup-taint. or status-taint. before
                      cluster-autoscaler.kubernetes.io/readiness- and a name of 1 to 53.
                    maxLength: 253
                    type: string
                  timeAdded:
                    description: Accepted because the core Taint type has it; ignored.
                    format: date-time
                    type: string
                  value:
                    description: A label value. It may be empty or omitted.
                    maxLength: 63
                    type: string
                required:
                - effect
                - key
                type: object
            required:
            - conditions
            - enforcementMode
            - nodeSelector
            - taint
            type: object
            x-kubernetes-validations:
            - fieldPath: .taint.key
              message: >-
                use readiness.k8s.io/ followed by 1 to 63 letters, digits, '-', '_' or '.',
                beginning and ending with a letter or digit; or
                startup-taint.cluster-autoscaler.kubernetes.io/readiness- or status-taint.cluster-autoscaler.kubernetes.io/readiness-
                followed by 1 to 53 of them
              rule: >-
                self.taint.key.matches('^(readiness[.]k8s[.]io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|startup-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?|status-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?)$')
            - fieldPath: .conditions
              message: maxAge must be a duration of at least 5s, such as 2m
              rule: self.conditions.all(c, !has(c.maxAge) || duration(c.maxAge) >= duration('5s'))
            - fieldPath: .holdAfter
              message: use a duration that is not negative, such as 30s or 1h30m
              rule: "!has(self.holdAfter) || duration(self.holdAfter) >= duration('0s')"
            - fieldPath: .releaseAfter
              message: use a duration that is not negative, such as 30s or 1h30m
              rule: "!has(self.releaseAfter) || duration(self.releaseAfter) >= duration('0s')"
            - fieldPath: .maxHeld
              message: use a number without quotes, or a percentage from 1% to 100%
              rule: "!has(self.maxHeld) || type(self.maxHeld) == int || self.maxHeld.matches('^(100|[1-9][0-9]?)%$')"
            - fieldPath: .nodeSelector.unlessBootstrappedBy
              message: only a bootstrap-only rule can inherit bootstraps; remove the field
              rule: "!has(self.nodeSelector.unlessBootstrappedBy) || self.enforcementMode == 'bootstrap-only'"
            - fieldPath: .nodeSelector.unlessBootstrappedBy
              message: use the name of the rule that this one replaces
              rule: "!has(self.nodeSelector.unlessBootstrappedBy) || self.nodeSelector.unlessBootstrappedBy.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')"
            - fieldPath: .escalate.after
              message: use a duration of at least 1s, such as 30m
              rule: "!has(self.escalate) || !has(self.escalate.after) || (duration(self.escalate.after) >= duration('1s'))"
            - fieldPath: .escalate.per
              message: use a duration of at least 1s, such as 30m
              rule: "!has(self.escalate) || !has(self.escalate.per) || (duration(self.escalate.per) >= duration('1s'))"
            - fieldPath: .escalate.status
              message: name the condition that gets this status, or remove it
              rule: "!has(self.escalate) || !has(self.escalate.status) || (has(self.escalate.condition))"
            - fieldPath: .escalate.condition
              message: >-
                use letters, digits and ._/- for a condition that is neither Kubernetes' own
                nor readiness.k8s.io/AgentReady
              rule: "!has(self.escalate) || !has(self.escalate.condition) || (self.escalate.condition.matches('^[A-Za-z0-9._/-]+$') && !(self.escalate.condition in [\"Ready\",\"NetworkUnavailable\",\"MemoryPressure\",\"DiskPressure\",\"PIDPressure\",\"readiness.k8s.io/AgentReady\"]))"
            - fieldPath: .escalate
              message: >-
                the rule waits for the condition that it would set, so it could never release
                the node; escalate with another condition
              rule: "!has(self.escalate) || self.conditions.all(c, c.type != self.escalate.?condition.orValue('readiness.k8s.io/Stuck'))"
            - fieldPath: .quarantine
              message: >-
                quarantine needs a maxHeld other than 100%, or a dependency that flaps
                everywhere would quarantine every node
              rule: "!has(self.quarantine) || has(self.maxHeld) && (type(self.maxHeld) == int || self.maxHeld != '100%')"
            - fieldPath: .quarantine.within
              message: use a duration of at least 1s, such as 30m
              rule: "!has(self.quarantine) || duration(self.quarantine.within) >= duration('1s')"
            - fieldPath: .taint.value
              message: "use at most 63 letters, digits, '-', '_' or '.', beginning and ending with a letter or digit, or omit the value: no Node would accept this taint"
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.taint.value) ||
                self.taint.value.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'))
            - fieldPath: .conditions
              message: >-
                with anyOf, no condition's defaultStatus (Unknown if omitted) may equal its
                requiredStatus, or a node that reports nothing satisfies the rule; change it or use
                allOf
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!(self.?conditionPolicy.orValue('allOf') == 'anyOf') ||
                self.conditions.all(c, c.?defaultStatus.orValue('Unknown') != c.requiredStatus))
            - fieldPath: .conditionPolicy
              message: "anyOf cannot be used with bootstrap-only; use allOf, or enforcementMode: continuous"
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!(self.enforcementMode == 'bootstrap-only' &&
                self.?conditionPolicy.orValue('allOf') == 'anyOf'))
            - fieldPath: .conditions
              message: "defaultStatus cannot be used with bootstrap-only, where it could complete bootstrap before anything has reported; remove it, or use enforcementMode: continuous"
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!(self.enforcementMode == 'bootstrap-only') ||
                self.conditions.all(c, !has(c.defaultStatus)))
            - fieldPath: .nodeSelector
              message: "an empty selector would match every node; to mean that, select the label kubernetes.io/os: linux"
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || ((has(self.nodeSelector.matchLabels) &&
                size(self.nodeSelector.matchLabels) > 0) || (has(self.nodeSelector.matchExpressions) &&
                size(self.nodeSelector.matchExpressions) > 0))
            - fieldPath: .nodeSelector.matchLabels
              message: use label keys such as pool or example.com/pool
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.nodeSelector.matchLabels) ||
                self.nodeSelector.matchLabels.all(x,
                x.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') &&
                !x.matches('^[^/]{254}')))
            - fieldPath: .nodeSelector.matchLabels
              message: "use label values: letters, digits, '-', '_' or '.', with a letter or digit at each end"
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.nodeSelector.matchLabels) ||
                self.nodeSelector.matchLabels.all(x,
                self.nodeSelector.matchLabels[x].matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')))
            - fieldPath: .nodeSelector.matchExpressions
              message: use label keys such as pool or example.com/pool
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.nodeSelector.matchExpressions) ||
                self.nodeSelector.matchExpressions.all(x,
                x.key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                && !x.key.matches('^[^/]{254}')))
            - fieldPath: .nodeSelector.matchExpressions
              message: "use label values: letters, digits, '-', '_' or '.', with a letter or digit at each end"
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.nodeSelector.matchExpressions) ||
                self.nodeSelector.matchExpressions.all(x, !has(x.values) || x.values.all(v,
                v.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'))))
            - fieldPath: .nodeSelector.matchExpressions
              message: give In and NotIn at least one value, and Exists and DoesNotExist none
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.nodeSelector.matchExpressions) ||
                self.nodeSelector.matchExpressions.all(x, (x.operator in ['In', 'NotIn']) == (has(x.values)
                && size(x.values) > 0)))
            - fieldPath: .nodeSelector
              message: "nodeSelector is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: self.nodeSelector == oldSelf.nodeSelector
            - fieldPath: .conditions
              message: "conditions is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: self.conditions == oldSelf.conditions
            - fieldPath: .enforcementMode
              message: "enforcementMode is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: self.enforcementMode == oldSelf.enforcementMode
            - fieldPath: .taint.key
              message: "taint.key is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: self.taint.key == oldSelf.taint.key
            - fieldPath: .taint.effect
              message: "taint.effect is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: self.taint.effect == oldSelf.taint.effect
            - fieldPath: .conditionPolicy
              message: "conditionPolicy is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: >-
                (self.?conditionPolicy.orValue('allOf') == 'anyOf') ==
                (oldSelf.?conditionPolicy.orValue('allOf') == 'anyOf')
            - fieldPath: .taint.value
              message: "taint.value is immutable: create a successor rule with the change and the same taint, then delete this one"
              rule: >-
                has(self.taint.value) == has(oldSelf.taint.value) && (!has(self.taint.value) ||
                self.taint.value == oldSelf.taint.value)
          status:
            description: What the rule is doing, recomputed from the Nodes.
            properties:
              appliedNodes:
                description: Matched nodes that are not failed.
                items:
                  type: string
                maxItems: 5000
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                description: Enforcing, Degraded, Truncated and NodesMatched.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              dryRunResults:
                description: What enforcing the rule would do. Present during a dry run only.
                properties:
                  affectedNodes:
                    default: 0
                    description: Nodes that the selector matches.
                    format: int32
                    type: integer
                  nodesToHold:
                    description: The nodes that would get the taint, as many as a list may have.
                    items:
                      type: string
                    maxItems: 5000
                    type: array
                    x-kubernetes-list-type: atomic
                  nodesToRelease:
                    description: The nodes that would lose it, likewise.
                    items:
                      type: string
                    maxItems: 5000
                    type: array
                    x-kubernetes-list-type: atomic
                  riskyOperations:
                    default: 0
                    description: Nodes that lack one of the conditions.
                    format: int32
                    type: integer
                  summary:
                    default: ""
                    type: string
                  taintsToAdd:
                    default: 0
                    format: int32
                    type: integer
                  taintsToRemove:
                    default: 0
                    format: int32
                    type: integer
                type: object
              failedNodes:
                description: Matched nodes on which the rule is not being enforced.
                items:
                  properties:
                    lastEvaluationTime:
                      description: When this entry last changed.
                      format: date-time
                      type: string
                    message:
                      type: string
                    nodeName:
                      type: string
                    reason:
                      type: string
                  required:
                  - lastEvaluationTime
                  - nodeName
                  type: object
                maxItems: 5000
                type: array
                x-kubernetes-list-type: atomic
              nodeEvaluations:
                description: Matched nodes, the failed and held ones first.
                items:
                  properties:
                    conditionResults:
                      items:
                        properties:
                          currentStatus:
                            description: Unknown if the node lacks the condition.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          defaultStatus:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          requiredStatus:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          type:
                            type: string
                        required:
                        - currentStatus
                        - requiredStatus
                        - type
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    lastEvaluationTime:
                      description: When this entry last changed.
                      format: date-time
                      type: string
                    nodeName:
                      type: string
                    taintStatus:
                      enum:
                      - Present
                      - Absent
                      type: string
                  required:
                  - lastEvaluationTime
                  - nodeName
                  - taintStatus
                  type: object
                maxItems: 5000
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              summary:
                description: Exact counts, whatever is cut from the lists.
                properties:
                  deferred:
                    description: Nodes that would be held but for a timer or the budget.
                    format: int32
                    type: integer
                  failed:
                    description: Nodes whose agent is absent, silent or not acting on the rule.
                    format: int32
                    type: integer
                  held:
                    description: Nodes that carry the taint on this rule's account.
                    format: int32
                    type: integer
                  matched:
                    description: "Nodes that the selector matches: held, deferred and released together."
                    format: int32
                    type: integer
                  quarantined:
                    description: >-
                      Nodes that stay held until a person acknowledges their quarantine. Present if
                      the rule has one.
                    format: int32
                    type: integer
                  released:
                    description: Nodes that this rule does not keep pods from.
                    format: int32
                    type: integer
                  releasedFailing:
                    description: "Released nodes that fail the conditions now: their bootstrap is complete, or the rule is overridden or suspended."
                    format: int32
                    type: integer
                  served:
                    description: >-
                      Matched nodes that have been open to pods at some time. A maxHeld in percent is
                      a share of these.
                    format: int32
                    type: integer
                required:
                - deferred
                - failed
                - held
                - matched
                - released
                type: object
            type: object
        required:
        - spec
        title: NodeReadinessRule
        type: object
    selectableFields:
    - jsonPath: .spec.enforcementMode
    - jsonPath: .spec.taint.key
    - jsonPath: .spec.dryRun
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: node-readiness/templates/critical-pod-quota.yaml
# Outside kube-system, GKE creates a pod of critical priority only if a quota covers it. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: node-readiness-critical-pods
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-readiness-agent
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
---
# Source: node-readiness/templates/shim-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-readiness-shim
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-readiness-agent
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
rules:
  # RBAC cannot say "its own Node"; the fence does.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules, resourceslices], verbs: [list, watch]}
---
# Source: node-readiness/templates/shim-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-readiness-shim
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # It patches a rule only to remove the finalizer that node-readiness-controller leaves behind.
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules], verbs: [list, watch, patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules/status], verbs: [patch]}
---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-readiness-agent
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-readiness-agent}
subjects:
  - kind: ServiceAccount
    name: node-readiness-agent
    namespace: "node-readiness"
  - kind: Group
    apiGroup: rbac.authorization.k8s.io
    name: node-readiness:agents
---
# Source: node-readiness/templates/shim-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-readiness-shim
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-readiness-shim}
subjects:
  - {kind: ServiceAccount, name: node-readiness-shim, namespace: "node-readiness"}
---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-agent-slots
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
rules:
  - {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [list, watch, create, delete]}
---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-agent-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: node-readiness/templates/shim-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-shim
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
rules:
  # RBAC cannot limit a create by name; the fence does.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [readiness-taints], verbs: [list, watch, update]}
  # It dates the escalation slots of deleted Nodes, and later frees them.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, patch, delete]}
---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-agent-slots
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-agent-slots}
subjects:
  - kind: ServiceAccount
    name: node-readiness-agent
    namespace: "node-readiness"
  - kind: Group
    apiGroup: rbac.authorization.k8s.io
    name: node-readiness:agents
---
# Source: node-readiness/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-agent-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-agent-events}
subjects:
  - kind: ServiceAccount
    name: node-readiness-agent
    namespace: "node-readiness"
  - kind: Group
    apiGroup: rbac.authorization.k8s.io
    name: node-readiness:agents

---
# Source: node-readiness/templates/shim-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-shim
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-shim}
subjects:
  - {kind: ServiceAccount, name: node-readiness-shim, namespace: "node-readiness"}

---
# Source: node-readiness/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-readiness-agent
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: node-readiness
      app.kubernetes.io/component: agent
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    # No surge: a node has one enforcer.
    rollingUpdate: {maxUnavailable: "10%", maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: node-readiness
      # Probes are part of the template, so they roll out and back node by node. A ConfigMap would reach
      # every node at once.
      annotations:
        readiness.k8s.io/probes: |
          probes: []
    spec:
      serviceAccountName: node-readiness-agent
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          command: [/node-readiness-agent]
          args:
            - run
            - --mode=daemonset
            - --host-root=/host
            - --probes=/etc/node-readiness/probes.d
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NODE_READINESS_LISTEN, value: "0.0.0.0:9862"}
            - name: NODE_READINESS_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          image: "node-readiness:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 9862}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: probes, mountPath: /etc/node-readiness/probes.d, readOnly: true}
            # Without propagation the agent would miss later mounts, and keep unmounted volumes busy.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: journal, mountPath: /run/systemd/journal, readOnly: true}
      volumes:
        - name: probes
          downwardAPI:
            items:
              - path: probes.yaml
                fieldRef: {fieldPath: "metadata.annotations['readiness.k8s.io/probes']"}
        - name: host
          hostPath: {path: /, type: Directory}
        # The folder, since journald may replace its socket. On a host without systemd it stays empty.
        - name: journal
          hostPath: {path: /run/systemd/journal, type: DirectoryOrCreate}

---
# Source: node-readiness/templates/shim.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-readiness-shim
  namespace: "node-readiness"
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/component: shim
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: node-readiness
      app.kubernetes.io/component: shim
  strategy:
    type: RollingUpdate
    # On a cluster of one node, a surge pod would wait for ever for the host port.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: shim
        app.kubernetes.io/name: node-readiness
    spec:
      serviceAccountName: node-readiness-shim
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        # The first match counts, so the shim leaves a dead node although it tolerates every other taint.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/out-of-service, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
        - operator: Exists
      containers:
        - name: shim
          command: [/node-readiness-shim]
          env:
            - {name: NODE_READINESS_LISTEN, value: "0.0.0.0:9863"}
            - name: NODE_READINESS_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          image: "node-readiness:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 9863}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 48Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

---
# Source: node-readiness/templates/flow-control.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: node-readiness-agents
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: node-readiness-agents}
  # Ahead of Kubernetes' schema for the ServiceAccounts of kube-system, in case the chart is installed there.
  matchingPrecedence: 890
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: node-readiness-agent, namespace: "node-readiness"}
        - kind: Group
          group: {name: "node-readiness:agents"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}

---
# Source: node-readiness/templates/flow-control.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: node-readiness-agents
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 2
    # A storm comes without warning, and seats that are lent or borrowed change hands only every 10 s.
    lendablePercent: 0
    borrowingLimitPercent: 0
    limitResponse:
      type: Queue
      # The DaemonSet's agents are one user, so one hand of queues must take a request from every node.
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 1500}
---
# Source: node-readiness/templates/eviction-warning.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-eviction-warning
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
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
# Source: node-readiness/templates/fence-nodes.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-fence
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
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
        (request.userInfo.?username.orValue('') == 'system:serviceaccount:node-readiness:node-readiness-agent' ||
        'node-readiness:agents' in request.userInfo.?groups.orValue([])) && !(
          (request.userInfo.username == 'system:serviceaccount:node-readiness:node-readiness-agent'
            ? request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
            : request.userInfo.username.startsWith('node-readiness:agent:')
              ? request.userInfo.username.substring(size('node-readiness:agent:'))
              : '') == object.metadata.name
          && (dyn(object.metadata).all(f, f in ['annotations', 'managedFields', 'resourceVersion'] ||
            f in dyn(oldObject.metadata) && dyn(object.metadata)[f] == dyn(oldObject.metadata)[f]) &&
          dyn(oldObject.metadata).all(f, f in ['annotations', 'managedFields', 'resourceVersion'] || f in dyn(object.metadata)))
          && (object.metadata.?annotations.orValue({}).all(key,
            oldObject.metadata.?annotations[?key] == optional.of(object.metadata.annotations[key]) ||
            key.matches('^readiness[.]k8s[.]io/(agent$|history$|held-|pending-|recent-holds-|bootstrap-completed-)')))
          && (oldObject.metadata.?annotations.orValue({}).all(key, key in object.metadata.?annotations.orValue({}) ||
            key.matches('^readiness[.]k8s[.]io/(agent$|history$|held-|pending-|recent-holds-|bootstrap-completed-)')))
          && (dyn(object.spec).all(f, f in ['taints'] ||
            f in dyn(oldObject.spec) && dyn(object.spec)[f] == dyn(oldObject.spec)[f]) &&
          dyn(oldObject.spec).all(f, f in ['taints'] || f in dyn(object.spec)))
          && (object.spec.?taints.orValue([]).filter(t, !t.key.matches('^(readiness[.]k8s[.]io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|startup-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?|status-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?)$')) == oldObject.spec.?taints.orValue([]).filter(t, !t.key.matches('^(readiness[.]k8s[.]io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|startup-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?|status-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?)$')))
          && (request.?subResource.orValue('') == '' || dyn(object.status).all(f, f in ['conditions'] ||
            f in dyn(oldObject.status) && dyn(object.status)[f] == dyn(oldObject.status)[f]) &&
          dyn(oldObject.status).all(f, f in ['conditions'] || f in dyn(object.status)))
          && (request.?subResource.orValue('') == '' || ['Ready', 'NetworkUnavailable', 'MemoryPressure', 'DiskPressure', 'PIDPressure'].all(own,
            object.status.?conditions.orValue([]).filter(c, c.type == own) ==
            oldObject.status.?conditions.orValue([]).filter(c, c.type == own))))
  variables:
    - name: node
      expression: >-
        request.userInfo.username == 'system:serviceaccount:node-readiness:node-readiness-agent'
          ? request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
          : request.userInfo.username.startsWith('node-readiness:agent:')
            ? request.userInfo.username.substring(size('node-readiness:agent:'))
            : ''
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: >-
        this agent identity names no node: use a token bound to a pod, or a certificate for
        node-readiness:agent:<node>
    - expression: variables.node == '' || variables.node == object.metadata.name
      reason: Forbidden
      messageExpression: "'the agent of ' + variables.node + ' may change only its own Node'"
    # The server itself rewrites managedFields on every write.
    - expression: >-
        dyn(object.metadata).all(f, f in ['annotations', 'managedFields', 'resourceVersion'] ||
          f in dyn(oldObject.metadata) && dyn(object.metadata)[f] == dyn(oldObject.metadata)[f]) &&
        dyn(oldObject.metadata).all(f, f in ['annotations', 'managedFields', 'resourceVersion'] || f in dyn(object.metadata))
      reason: Forbidden
      message: an agent may not change a Node's labels, owners, finalizers or other metadata
    - expression: >-
        object.metadata.?annotations.orValue({}).all(key,
          oldObject.metadata.?annotations[?key] == optional.of(object.metadata.annotations[key]) ||
          key.matches('^readiness[.]k8s[.]io/(agent$|history$|held-|pending-|recent-holds-|bootstrap-completed-)'))
      reason: Forbidden
      message: an agent may set only the annotations readiness.k8s.io/agent, history, held-*, pending-*, recent-holds-* and bootstrap-completed-*
    - expression: >-
        oldObject.metadata.?annotations.orValue({}).all(key, key in object.metadata.?annotations.orValue({}) ||
          key.matches('^readiness[.]k8s[.]io/(agent$|history$|held-|pending-|recent-holds-|bootstrap-completed-)'))
      reason: Forbidden
      message: an agent may remove only the annotations readiness.k8s.io/agent, history, held-*, pending-*, recent-holds-* and bootstrap-completed-*
    - expression: >-
        dyn(object.spec).all(f, f in ['taints'] ||
          f in dyn(oldObject.spec) && dyn(object.spec)[f] == dyn(oldObject.spec)[f]) &&
        dyn(oldObject.spec).all(f, f in ['taints'] || f in dyn(object.spec))
      reason: Forbidden
      message: an agent may change nothing in a Node's spec but taints
    - expression: >-
        object.spec.?taints.orValue([]).filter(t, !t.key.matches('^(readiness[.]k8s[.]io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|startup-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?|status-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?)$')) ==
        oldObject.spec.?taints.orValue([]).filter(t, !t.key.matches('^(readiness[.]k8s[.]io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|startup-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?|status-taint[.]cluster-autoscaler[.]kubernetes[.]io/readiness-[A-Za-z0-9]([-A-Za-z0-9_.]{0,51}[A-Za-z0-9])?)$'))
      reason: Forbidden
      message: an agent may change only taints under readiness.k8s.io/, and Cluster Autoscaler's that are named readiness-*
    # The status is most of a Node, and in a write to the Node itself the server has already put the old one back.
    - expression: >-
        request.?subResource.orValue('') == '' ||
        dyn(object.status).all(f, f in ['conditions'] ||
          f in dyn(oldObject.status) && dyn(object.status)[f] == dyn(oldObject.status)[f]) &&
        dyn(oldObject.status).all(f, f in ['conditions'] || f in dyn(object.status))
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
---
# Source: node-readiness/templates/fence-shim.yaml
# The shim runs on some node, and with its token that node could otherwise suspend or enforce any rule.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-fence-shim
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    # Rules have no namespace, so this narrows only the ConfigMaps and Leases.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "node-readiness"}
    resourceRules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [nodereadinessrules]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [leases]}
  matchConditions:
    - name: is-the-shim
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:node-readiness:node-readiness-shim'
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
        dyn(object.metadata).all(f, f in ['annotations', 'managedFields', 'resourceVersion'] ||
          f in dyn(oldObject.metadata) && dyn(object.metadata)[f] == dyn(oldObject.metadata)[f]) &&
        dyn(oldObject.metadata).all(f, f in ['annotations', 'managedFields', 'resourceVersion'] || f in dyn(object.metadata)) &&
        dyn(object.metadata).?annotations[?'readiness.k8s.io/node-uid'] ==
          dyn(oldObject.metadata).?annotations[?'readiness.k8s.io/node-uid']
      reason: Forbidden
      message: the shim may change only a slot's annotations, and not which Node it is for
    - expression: >-
        request.resource.resource != 'nodereadinessrules' ||
        dyn(object).spec == dyn(oldObject).spec &&
        dyn(object.metadata).all(f, f in ['finalizers', 'managedFields', 'resourceVersion'] ||
          f in dyn(oldObject.metadata) && dyn(object.metadata)[f] == dyn(oldObject.metadata)[f]) &&
        dyn(oldObject.metadata).all(f, f in ['finalizers', 'managedFields', 'resourceVersion'] || f in dyn(object.metadata)) &&
        dyn(object.metadata).?finalizers.orValue([]) ==
          dyn(oldObject.metadata).?finalizers.orValue([]).filter(f, f != 'readiness.node.x-k8s.io/cleanup-taints')
      reason: Forbidden
      message: the shim may change a rule only by removing the finalizer readiness.node.x-k8s.io/cleanup-taints
---
# Source: node-readiness/templates/fence-slots.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-readiness-fence-slots
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    # Keeps the kubelets' heartbeats, which are Leases too, from being evaluated at all.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "node-readiness"}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [leases]}
  matchConditions:
    - name: is-an-agent
      expression: >-
        request.userInfo.?username.orValue('') == 'system:serviceaccount:node-readiness:node-readiness-agent' ||
        'node-readiness:agents' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: >-
        request.userInfo.username == 'system:serviceaccount:node-readiness:node-readiness-agent'
          ? request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
          : request.userInfo.username.startsWith('node-readiness:agent:')
            ? request.userInfo.username.substring(size('node-readiness:agent:'))
            : ''
    - {name: lease, expression: "request.operation == 'DELETE' ? oldObject : object"}
    - {name: rule, expression: "variables.lease.metadata.?labels[?'readiness.k8s.io/rule-uid'].orValue('')"}
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: >-
        this agent identity names no node: use a token bound to a pod, or a certificate for
        node-readiness:agent:<node>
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
# Source: node-readiness/templates/eviction-warning.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-readiness-eviction-warning
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: node-readiness-eviction-warning
  validationActions: [Warn]

---
# Source: node-readiness/templates/fence-nodes.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-readiness-fence
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: node-readiness-fence
  validationActions: [Deny]

---
# Source: node-readiness/templates/fence-shim.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-readiness-fence-shim
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: node-readiness-fence-shim
  validationActions: [Deny]

---
# Source: node-readiness/templates/fence-slots.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-readiness-fence-slots
  labels:
    app.kubernetes.io/name: node-readiness
    app.kubernetes.io/instance: "node-readiness"
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: node-readiness-fence-slots
  validationActions: [Deny]
