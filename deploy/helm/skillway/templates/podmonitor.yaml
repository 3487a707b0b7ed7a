{{- $monitor := .Values.podMonitor | default dict }}
{{- if $monitor.enabled }}
{{- $this := dict "root" . "name" "router" }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "skillway.metadata" $this | nindent 2 }}
    {{- range $name, $value := $monitor.labels }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
spec:
  {{- /* This label's value is skillway, which is the job that the alert rules expect. */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "skillway.selector" $this | nindent 6 }}
  podMetricsEndpoints:
    - port: api
      path: /metrics
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      authorization:
        credentials:
          name: {{ quote .Values.secret }}
          key: {{ $monitor.secretKey | default "METRICS_KEY" | quote }}
      {{- if .Values.router.tlsSecret }}
      scheme: https
      {{- /* Prometheus connects to a pod's address, which the certificate does not name. */}}
      {{- $serviceName := printf "%s.%s.svc" (include "skillway.name" $this) .Release.Namespace }}
      tlsConfig: {{ merge (deepCopy ($monitor.tlsConfig | default dict)) (dict "serverName" $serviceName) | toJson }}
      {{- end }}
{{- end }}
