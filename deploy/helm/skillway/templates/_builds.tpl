{{/*
A value that names a deployment, a build or a namespace, checked as the binary would check it.
Takes a dict: value, and path, which says where it was set.
*/}}
{{- define "skillway.checkedName" -}}
{{- /* YAML has turned 1.10 into 1.1 by now, and 0123 into 83. Only --set gives an int64, and that is exact. */}}
{{- if not (has (kindOf .value) (list "string" "int64")) }}
{{- fail (printf "%s must be a string: quote it, or use --set-string" .path) }}
{{- end }}
{{- $name := toString .value }}
{{- if not (regexMatch "^[A-Za-z0-9_+][A-Za-z0-9_+.-]{0,127}$" $name) }}
{{- fail (printf "%s is %q, but must be 1 to 128 ASCII letters, digits, _, -, . or +, and not start with . or -" .path $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* The fleet's namespace, or nothing. Takes the chart's context. */}}
{{- define "skillway.fleetNamespace" -}}
{{- if not (has .Values.fleetNamespace (list nil "")) }}
{{- include "skillway.checkedName" (dict "value" .Values.fleetNamespace "path" "fleetNamespace") }}
{{- end }}
{{- end }}

{{/* A group's deployment, or nothing if it has none. Takes a dict: group is its key, and own its values. */}}
{{- define "skillway.deploymentName" -}}
{{- $path := printf "workers.%s.deployment" .group }}
{{- if has .own.deployment (list nil "" true) }}
{{- include "skillway.checkedName" (dict "value" .group "path" $path) }}
{{- else if not (kindIs "bool" .own.deployment) }}
{{- include "skillway.checkedName" (dict "value" .own.deployment "path" $path) }}
{{- end }}
{{- end }}

{{/*
The build of some workers, or nothing if they are to use their folder's digest.
Takes a dict: root is the chart's context, own their values, and path says where those were set.
*/}}
{{- define "skillway.build" -}}
{{- if has .own.build (list nil "" true) }}
{{- /* An image says nothing about a folder that comes from a volume. */}}
{{- if not (include "skillway.folderIsMounted" .own) }}
{{- include "skillway.buildOfImage" (.own.image | default .root.Values.image) }}
{{- end }}
{{- else if not (kindIs "bool" .own.build) }}
{{- include "skillway.checkedName" (dict "value" .own.build "path" (printf "%s.build" .path)) }}
{{- end }}
{{- end }}

{{/* Some text if the workers' folder is in one of their volumes, and otherwise nothing. Takes their values. */}}
{{- define "skillway.folderIsMounted" -}}
{{- $folder := printf "%s/" (clean .folder) }}
{{- range .volumeMounts }}
{{- if hasPrefix (printf "%s/" (clean .mountPath)) $folder }}true{{ end }}
{{- end }}
{{- end }}

{{/* The build that an image's reference names, or nothing if the same reference may bring other code tomorrow. */}}
{{- define "skillway.buildOfImage" -}}
{{- $movingTags := list "latest" "main" "master" "stable" "canary" "edge" "nightly" "dev" "staging" "prod" "production" }}
{{- $repositoryAndTag := splitList "@" . | first }}
{{- /* A colon that has a slash after it belongs to the registry's port. */}}
{{- $tag := regexFind ":[^:/]+$" $repositoryAndTag | trimPrefix ":" }}
{{- if contains "@" . }}
{{- $digest := splitList ":" . | last | trunc 12 }}
{{- if $tag }}
{{- /* The digest decides what runs, and may change under one tag. The tag is cut so that both fit in 128. */}}
{{- printf "%s+%s" (trunc 115 $tag) $digest }}
{{- else }}
{{- $digest }}
{{- end }}
{{- else if not (or (has $tag $movingTags) (hasPrefix "latest-" $tag) (hasSuffix "-latest" $tag)) }}
{{- $tag }}
{{- end }}
{{- end }}
