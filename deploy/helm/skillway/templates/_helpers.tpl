{{/* Each of these takes a dict: root is the chart's context, name the component's, and own its values. */}}

{{- define "skillway.name" -}}
{{ .root.Release.Name }}-{{ .name }}
{{- end }}

{{- define "skillway.releaseSelector" -}}
app.kubernetes.io/name: skillway
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end }}

{{- define "skillway.selector" -}}
{{ include "skillway.releaseSelector" . }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "skillway.metadata" -}}
name: {{ include "skillway.name" . }}
labels:
  {{- include "skillway.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "skillway.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "skillway.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .own.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "skillway.selector" . | nindent 6 }}
{{- end }}

{{/* A Deployment's spec, up to the pod's volumes and containers. The dict may also have maxSurge. */}}
{{- define "skillway.deployment" -}}
{{- /* With an autoscaler, a number here would undo its work at every upgrade. */ -}}
{{- if not (include "skillway.isAutoscaled" .own) -}}
replicas: {{ .own.replicas }}
{{ end -}}
strategy:
  rollingUpdate: { maxUnavailable: 0, maxSurge: {{ .maxSurge | default 1 }} }
selector:
  matchLabels:
    {{- include "skillway.selector" . | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "skillway.selector" . | nindent 6 }}
    annotations: {{ include "skillway.stringMap" .own.podAnnotations }}
  spec:
    terminationGracePeriodSeconds: {{ add (.own.stopDelaySeconds | default 0) .own.drainSeconds 10 }}
    automountServiceAccountToken: false
    # A Service named skillway would otherwise add SKILLWAY_* variables.
    enableServiceLinks: false
    imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
    nodeSelector: {{ include "skillway.stringMap" .own.nodeSelector }}
    tolerations: {{ toJson .own.tolerations }}
    securityContext:
      runAsNonRoot: true
      runAsUser: 10001
      runAsGroup: 10001
      seccompProfile: { type: RuntimeDefault }
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "skillway.selector" . | nindent 12 }}
{{- end }}

{{- define "skillway.container" -}}
image: {{ .own.image | default .root.Values.image | quote }}
resources: {{ toJson .own.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "skillway.env" -}}
{{- $etcd := .root.Values.etcd -}}
- name: SKILLWAY_ETCD
  value: {{ join "," $etcd.urls | required "set etcd.urls to your etcd's members" | quote }}
- name: SKILLWAY_DRAIN_MS
  value: {{ mul .own.drainSeconds 1000 | quote }}
- name: SKILLWAY_WORKER_TOKEN
  valueFrom:
    secretKeyRef: { name: {{ .root.Values.secret | quote }}, key: SKILLWAY_WORKER_TOKEN }
{{- if $etcd.tlsSecret }}
- { name: SKILLWAY_ETCD_CA, value: /etc/skillway/etcd/ca.crt }
{{- if $etcd.clientCertificate }}
- { name: SKILLWAY_ETCD_CERT, value: /etc/skillway/etcd/tls.crt }
- { name: SKILLWAY_ETCD_KEY, value: /etc/skillway/etcd/tls.key }
{{- end }}
{{- end }}
{{- with .own.etcdUserSecret | default $etcd.userSecret }}
- name: SKILLWAY_ETCD_USER
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: username }
- name: SKILLWAY_ETCD_PASSWORD
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: password }
{{- end }}
{{- range .own.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "skillway.volumeMounts" -}}
- { name: tmp, mountPath: /tmp }
{{- if .root.Values.etcd.tlsSecret }}
- { name: etcd-tls, mountPath: /etc/skillway/etcd, readOnly: true }
{{- end }}
{{- range .own.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "skillway.volumes" -}}
{{- /* It is also the user's home, so npx and uvx run programs from it. An emptyDir allows that. */ -}}
- { name: tmp, emptyDir: {} }
{{- with .root.Values.etcd.tlsSecret }}
- { name: etcd-tls, secret: { secretName: {{ quote . }} } }
{{- end }}
{{- range .own.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes a map, and gives it as JSON with string values. The API server refuses the 7400 or true that --set makes. */}}
{{- define "skillway.stringMap" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $strings $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- end }}
{{- toJson $strings }}
{{- end }}
