{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $lists := dict "probes" (default list .Values.probes) }}
{{- $files := dict "probes" (dict "probes" $lists.probes) }}
{{- with .Values.presets }}{{ $_ := set $files.probes "presets" . }}{{ end }}
{{- range $name, $probes := .Values.probeSets }}
  {{- if $probes }}
    {{- $_ := set $lists (printf "probeSets.%s" $name) $probes }}
    {{- $_ := set $files (printf "probes.%s" $name) (dict "probes" $probes) }}
  {{- end }}
{{- end }}
{{- $readsLogs := without (default list .Values.presets) "runtime" "host" "hardware" }}

{{- /* A probe that can never pass would hold every node that a rule selects. */}}
{{- $generated := .Files.Get "generated.json" | fromJson }}
{{- $earlier := list }}
{{- range $list, $probes := $lists }}
  {{- range $index, $probe := $probes }}
    {{- $place := printf "%s[%d]" $list $index }}
    {{- $name := or $probe.condition $probe.event }}
    {{- range $member, $check := default (list $probe) $probe.all }}
      {{- range $kind, $fields := $check }}
        {{- if kindIs "map" $fields }}
          {{- $at := printf "%s%s.%s" $place (ternary "" (printf ".all[%d]" $member) (empty $probe.all)) $kind }}
          {{- if not (has $name (default list $agent.notSecret)) }}
            {{- include "node-readiness.refuseCredentials" (list $generated.credentialSearches $at $fields) }}
          {{- end }}
          {{- if and (or $fields.secretHeaders $fields.secretEnv) (not $agent.probeSecret) }}
            {{- fail (printf "%s (%s) needs a secret. Set agent.probeSecret to the name of the Secret that has it." $at $name) }}
          {{- end }}
        {{- end }}
      {{- end }}
      {{- $readsLogs = or $readsLogs $check.log }}
      {{- range list "exec" "cri" "nvidia" }}
        {{- if and (kindIs "map" (get $check .)) (not $agent.hostAccess) }}
          {{- fail (printf "%s (%s): %s probes need root on the node. Set agent.hostAccess=true; docs/reference/security.md says what that grants." $place $name .) }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- /* This one repeats the value, so it comes after the search for credentials. */}}
    {{- include "node-readiness.requireText" (list $generated.unquotedProbeFields $place "" $probe) }}
    {{- with $probe.pod }}
      {{- if not (has .namespace (default list $agent.podProbeNamespaces)) }}
        {{- fail (printf "%s (%s): agents may not read pods in %q. Add it to agent.podProbeNamespaces." $place $name .namespace) }}
      {{- end }}
    {{- end }}
    {{- /* Only the plain overlaps; `kubectl readiness lint` and the agent find them all. */}}
    {{- if $probe.condition }}
      {{- range $earlier }}
        {{- if and (ne .list $list) (eq .condition $probe.condition) (or (not .nodes) (not $probe.nodeSelector) (deepEqual .nodes $probe.nodeSelector)) }}
          {{- fail (printf "%s: %s already has a probe in %s, which may run on the same node. Rename or remove one, or tell them apart by nodeSelector." $place $name .list) }}
        {{- end }}
      {{- end }}
      {{- $earlier = append $earlier (dict "list" $list "condition" $probe.condition "nodes" $probe.nodeSelector) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $annotations := deepCopy (default dict $agent.podAnnotations) }}
{{- range $name, $file := $files }}
  {{- $_ := set $annotations (printf "readiness.k8s.io/%s" $name) (printf "%s\n" (toYaml $file)) }}
{{- end -}}

apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-readiness-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-readiness.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      {{- include "node-readiness.selector" "agent" | nindent 6 }}
  minReadySeconds: {{ $agent.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    # No surge: a node has one enforcer.
    rollingUpdate: {maxUnavailable: {{ toJson $agent.maxUnavailable }}, maxSurge: 0}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "node-readiness.selector" "agent" | fromYaml) (default dict $agent.podLabels)) | nindent 8 }}
      # Probes are part of the template, so they roll out and back node by node. A ConfigMap would reach
      # every node at once.
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: node-readiness-agent
      {{- include "node-readiness.pod" (list . $agent) | nindent 6 }}
      tolerations:
        - operator: Exists
      {{- if and $readsLogs (not $agent.hostAccess) }}
      securityContext:
        supplementalGroups: {{ toJson (ternary $agent.logGroups (list 4 190) (kindIs "slice" $agent.logGroups)) }}
      {{- end }}
      containers:
        - name: agent
          command: [/node-readiness-agent]
          args:
            - run
            - --mode=daemonset
            - --host-root=/host
            - --probes=/etc/node-readiness/probes.d
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "node-readiness.env" (list . $agent) | nindent 12 }}
          {{- include "node-readiness.container" (list . $agent) | nindent 10 }}
          securityContext:
            {{- if $agent.hostAccess }}
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # To run the host's programs in the host's root, and to open what only their owners may.
            capabilities: {drop: [ALL], add: [SYS_CHROOT, DAC_OVERRIDE]}
            seccompProfile: {type: RuntimeDefault}
            {{- else }}
            {{- include "node-readiness.unprivileged" . | nindent 12 }}
            {{- end }}
            {{- with or $agent.appArmorProfile (and $agent.hostAccess (dict "type" "Unconfined")) }}
            appArmorProfile: {{ toJson . }}
            {{- end }}
            {{- if or $agent.hostAccess (default dict .Values.openshift).enabled }}
            # SELinux keeps an ordinary container from the host's files, whatever their mode.
            seLinuxOptions: {type: spc_t}
            {{- end }}
          volumeMounts:
            - {name: probes, mountPath: /etc/node-readiness/probes.d, readOnly: true}
            {{- if $agent.probeSecret }}
            - {name: secrets, mountPath: /etc/node-readiness/secrets, readOnly: true}
            {{- end }}
            # Without propagation the agent would miss later mounts, and keep unmounted volumes busy.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: {{ default "HostToContainer" $agent.mountPropagation }}}
            {{- if $agent.journal }}
            - {name: journal, mountPath: /run/systemd/journal, readOnly: true}
            {{- end }}
      volumes:
        - name: probes
          downwardAPI:
            items:
              {{- range keys $files | sortAlpha }}
              - path: {{ . }}.yaml
                fieldRef: {fieldPath: "metadata.annotations['readiness.k8s.io/{{ . }}']"}
              {{- end }}
        {{- with $agent.probeSecret }}
        # Optional, or a missing Secret would keep the agent from starting, and every new node closed.
        - name: secrets
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
        - name: host
          hostPath: {path: /, type: Directory}
        {{- if $agent.journal }}
        # The folder, since journald may replace its socket. On a host without systemd it stays empty.
        - name: journal
          hostPath: {path: /run/systemd/journal, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
