{{/* The version of MutatingAdmissionPolicy to use: the one asked for, else the newest that is served. */}}
{{- define "node-readiness.mutatingVersion" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- $served := list }}
{{- range list "v1" "v1beta1" "v1alpha1" }}
  {{- if $apis.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
    {{- $served = append $served . }}
  {{- end }}
{{- end }}
{{- $asked := .Values.autoTolerate.apiVersion }}
{{- /* Helm knows kinds only when it has asked a cluster. */}}
{{- $connected := $apis.Has "v1/Node" }}
{{- if and $asked (or (has $asked $served) (not $connected)) }}
  {{- $asked }}
{{- else if and $asked $served }}
  {{- fail (printf "autoTolerate.apiVersion is %s, but this cluster serves MutatingAdmissionPolicy as %s." $asked (join ", " $served)) }}
{{- else if $served }}
  {{- first $served }}
{{- else if not $connected }}
  {{- fail "autoTolerate.enabled: there is no cluster to ask for the MutatingAdmissionPolicy version. Set autoTolerate.apiVersion to v1alpha1 (Kubernetes 1.32 and 1.33), v1beta1 (1.34 and 1.35) or v1 (1.36 and later)." }}
{{- else if semverCompare "<1.32.0-0" .Capabilities.KubeVersion.Version }}
  {{- fail (printf "autoTolerate.enabled needs MutatingAdmissionPolicy, which needs Kubernetes 1.32 or later; this cluster is %s. Add the tolerations to your DaemonSets instead." .Capabilities.KubeVersion.Version) }}
{{- else }}
  {{- $version := ternary "v1alpha1" (ternary "v1beta1" "v1" (semverCompare "<1.36.0-0" .Capabilities.KubeVersion.Version)) (semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version) }}
  {{- fail (printf "autoTolerate.enabled needs MutatingAdmissionPolicy, which this cluster does not serve. Start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/%s=true" $version) }}
{{- end }}
{{- end }}

{{/* What the two policies share, ending in an open list of variables. Takes the operations to match. */}}
{{- define "node-readiness.forDaemonSets" -}}
failurePolicy: Ignore
reinvocationPolicy: Never
matchConstraints:
  resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], operations: [{{ . }}], resources: [daemonsets]}
matchConditions:
  - name: has-not-opted-out
    expression: object.metadata.?annotations[?'readiness.k8s.io/auto-tolerate'].orValue('').trim().lowerAscii() != 'false'
variables:
  - name: choice
    expression: object.metadata.?annotations[?'readiness.k8s.io/auto-tolerate'].orValue('').trim()
  - name: wantsAll
    expression: variables.choice.lowerAscii() in ['', 'true']
  - name: wantedKeys
    expression: variables.choice.split(',').map(key, key.trim())
  - name: tolerations
    expression: object.spec.template.spec.?tolerations.orValue([])
  # True if the pod template is the stored one, give or take tolerations that this policy would have added.
  - name: sameTemplate
    expression: >-
      request.operation == 'UPDATE' &&
      object.spec.template.metadata == oldObject.spec.template.metadata &&
      {{- include "node-readiness.sameBut" (list "spec.template.spec" "['tolerations']") | nindent 6 }} &&
      variables.tolerations == oldObject.spec.template.spec.?tolerations.orValue([]).filter(t,
        t in variables.tolerations || !(
          t.?key.orValue('').startsWith('readiness.k8s.io/') && t.?operator.orValue('') == 'Exists' &&
          has(t.effect) && !has(t.tolerationSeconds) && (variables.wantsAll || t.key in variables.wantedKeys)))
{{- end }}
