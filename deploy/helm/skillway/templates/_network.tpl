{{/*
A component's NetworkPolicy, if policies are on. Takes root, name and own, as the helpers do.
Probes need no rule, because Kubernetes always lets a node reach its own pods.
*/}}
{{- define "skillway.networkPolicy" -}}
{{- $policy := .root.Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
{{- if and .own.egress (not $policy.egress) }}
{{- fail (printf "%s has egress rules, which would cut it off from etcd: set networkPolicy.egress to a rule that reaches etcd" .name) }}
{{- end }}
{{- $isRouter := eq .name "router" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skillway.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "skillway.selector" . | nindent 6 }}
  policyTypes:
    - Ingress
    {{- if $policy.egress }}
    - Egress
    {{- end }}
  ingress:
    {{- if $isRouter }}
    - ports: [{ protocol: TCP, port: 7400 }]
      {{- with $policy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- else }}
    - ports: [{ protocol: TCP, port: 7500 }]
      from:
        - podSelector:
            matchLabels:
              {{- include "skillway.selector" (dict "root" .root "name" "router") | nindent 14 }}
        {{- range $policy.otherRouters }}
        - {{ toJson . }}
        {{- end }}
    {{- end }}
  {{- if $policy.egress }}
  egress:
    {{- /* To any address, because clusters differ in where they run DNS. */}}
    - ports: [{ protocol: UDP, port: 53 }, { protocol: TCP, port: 53 }]
    {{- if $isRouter }}
    - ports: [{ protocol: TCP, port: 7500 }]
      to:
        - podSelector:
            matchLabels:
              {{- include "skillway.releaseSelector" . | nindent 14 }}
    {{- end }}
    {{- range concat $policy.egress (.own.egress | default list) }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
