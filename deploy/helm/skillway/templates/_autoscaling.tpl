{{/* Some text if a component has an autoscaler, and otherwise nothing. Takes its values. */}}
{{- define "skillway.isAutoscaled" -}}
{{- if (.autoscaling | default dict).enabled }}true{{ end }}
{{- end }}

{{/* A component's HorizontalPodAutoscaler, if it has one. Takes root, name and own, as the helpers do. */}}
{{- define "skillway.autoscaler" -}}
{{- if include "skillway.isAutoscaled" .own }}
{{- $autoscaling := .own.autoscaling }}
{{- if not (or $autoscaling.targetCPUUtilizationPercentage $autoscaling.metrics) }}
{{- fail (printf "set autoscaling.targetCPUUtilizationPercentage or autoscaling.metrics for %s" .name) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "skillway.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "skillway.name" . }}
  minReplicas: {{ required (printf "set autoscaling.minReplicas for %s" .name) $autoscaling.minReplicas }}
  maxReplicas: {{ required (printf "set autoscaling.maxReplicas for %s" .name) $autoscaling.maxReplicas }}
  metrics:
    {{- with $autoscaling.targetCPUUtilizationPercentage }}
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ . }} }
    {{- end }}
    {{- range $autoscaling.metrics }}
    - {{ toJson . }}
    {{- end }}
  {{- with $autoscaling.behavior }}
  behavior: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
