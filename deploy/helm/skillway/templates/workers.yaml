{{- range $group, $stated := .Values.workers }}
{{- $path := printf "workers.%s" $group }}
{{- /* The API server would refuse it halfway through an install. With worker- before it, it must fit a label's 63. */}}
{{- if not (regexMatch "^[a-z0-9.-]{0,55}[a-z0-9]$" $group) }}
{{- fail (printf "%s cannot name a Kubernetes object: use up to 56 lower-case letters, digits, - or ., and set its deployment if that needs another name" $path) }}
{{- end }}
{{- $worker := deepCopy $.Values.workerDefaults }}
{{- include "skillway.override" (dict "values" $worker "with" $stated) }}
{{- if not $worker.folder }}
{{- fail (printf "set %s.folder" $path) }}
{{- end }}

{{- $deployment := include "skillway.deploymentName" (dict "group" $group "own" $worker) }}
{{- $build := "" }}
{{- if $deployment }}
{{- $build = include "skillway.build" (dict "root" $ "own" $worker "path" $path) }}
{{- end }}
---
{{ include "skillway.workers" (dict "root" $ "name" (printf "worker-%s" $group) "own" $worker "deployment" $deployment "build" $build) }}

{{- if $worker.canary }}
{{- if not $deployment }}
{{- fail (printf "%s.canary needs a deployment, or it would take calls with no rollout: set %s.deployment to true" $path $path) }}
{{- end }}
{{- if not (or $worker.canary.image $worker.canary.build) }}
{{- fail (printf "set %s.canary.image or %s.canary.build" $path $path) }}
{{- end }}

{{- $canary := deepCopy $worker }}
{{- $_ := set $canary "replicas" 1 }}
{{- /* Under the group's autoscaler settings, it would start as large as the group and ignore its own replicas. */}}
{{- $_ := unset ($canary.autoscaling | default dict) "enabled" }}
{{- /* The group's build names other code. But `build: false`, which distrusts tags, holds for the canary too. */}}
{{- if $worker.build }}
{{- $_ := unset $canary "build" }}
{{- end }}
{{- include "skillway.override" (dict "values" $canary "with" $worker.canary) }}

{{- $canaryBuild := include "skillway.build" (dict "root" $ "own" $canary "path" (printf "%s.canary" $path)) }}
{{- /* After a promotion the group moves to the canary's image, and both run that build until the canary is removed. */}}
{{- $sameImage := eq ($worker.image | default $.Values.image) ($canary.image | default $.Values.image) }}
{{- $sameCode := and $sameImage (eq (clean $worker.folder) (clean $canary.folder)) }}
{{- if and $build (eq $build $canaryBuild) (not $sameCode) }}
{{- fail (printf "%s and its canary are both build %q but have different images or folders, so routers could not tell them apart: give the canary another tag or build, or remove it" $path $build) }}
{{- end }}
{{- /* A component of its own keeps its pods out of the group's selector. worker-GROUP-canary could be another group's. */}}
---
{{ include "skillway.workers" (dict "root" $ "name" (printf "canary-%s" $group) "own" $canary "deployment" $deployment "build" $canaryBuild) }}
{{- end }}
{{- end }}
