{{/*
Refuses a number, boolean or null where a probe takes text. Helm has read the YAML before any template runs, so 0755
is 493 by now and 1.10 is 1.1, and nothing tells them from what was typed that way.

Takes (list unquotedFields place field value). `field` is the place within its probe, without list indexes.
*/}}
{{- define "node-readiness.requireText" -}}
{{- $unquoted := index . 0 }}
{{- $place := index . 1 }}
{{- $field := index . 2 }}
{{- $value := index . 3 }}
{{- if kindIs "map" $value }}
  {{- range $key, $inner := $value }}
    {{- if has $key (list "true" "false") }}
      {{- fail (printf "%s: Helm reads one of the names here as %s. To keep it as typed, quote it, as in \"on\" or \"N\"." $place $key) }}
    {{- end }}
    {{- include "node-readiness.requireText" (list $unquoted (printf "%s.%s" $place $key) (printf "%s.%s" $field $key) $inner) }}
  {{- end }}
{{- else if kindIs "slice" $value }}
  {{- range $index, $inner := $value }}
    {{- include "node-readiness.requireText" (list $unquoted (printf "%s[%d]" $place $index) (printf "%s[]" $field) $inner) }}
  {{- end }}
{{- else if not (kindIs "string" $value) }}
  {{- $kind := ternary "null" (ternary "boolean" "number" (kindIs "bool" $value)) (kindIs "invalid" $value) }}
  {{- if not (has $field (get $unquoted $kind)) }}
    {{- fail (printf "%s is text, but Helm reads it as %s, which may not be what you typed. To keep it as typed, quote it, as in \"0755\", or use --set-string." $place (toJson $value)) }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Refuses a credential in the fields of one kind of check, and does not repeat it.

Takes (list searches place fields). The searches are those of crates/probe-config/src/credentials.rs.
*/}}
{{- define "node-readiness.refuseCredentials" -}}
{{- $place := index . 1 }}
{{- $fields := index . 2 }}
{{- range $search := index . 0 }}
  {{- $value := get $fields $search.field }}
  {{- $texts := list }}
  {{- if kindIs "map" $value }}
    {{- range $name, $text := $value }}{{ $texts = append $texts (printf "%s=%v" $name $text) }}{{ end }}
  {{- else }}
    {{- $texts = list (join " " $value) }}
  {{- end }}
  {{- range $texts }}
    {{- range regexFindAll $search.pattern . -1 }}
      {{- if not (and $search.unless (regexMatch (toString $search.unless) .)) }}
        {{- fail (printf "%s.%s %s." $place $search.field $search.complaint) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
