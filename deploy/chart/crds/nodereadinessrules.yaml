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
