{{/*
Sets the keys of the dict `with` in the dict `values`, and prints nothing. Each replaces the old value whole,
except autoscaling, so that `autoscaling.enabled=true` keeps the default numbers.
*/}}
{{- define "skillway.override" -}}
{{- $autoscaling := .values.autoscaling | default dict }}
{{- range $key, $value := .with }}
{{- $_ := set $.values $key $value }}
{{- end }}
{{- range $key, $value := (.with | default dict).autoscaling }}
{{- $_ := set $autoscaling $key $value }}
{{- end }}
{{- $_ := set .values "autoscaling" $autoscaling }}
{{- end }}

{{/*
The Deployment, disruption budget, autoscaler and network policy of a group of workers, or of its canary.
Takes root, name and own, as the helpers do, and deployment and build, which may be empty.
*/}}
{{- define "skillway.workers" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "skillway.metadata" . | nindent 2 }}
spec:
  # A pod that breaks just after its start then replaces no good one.
  minReadySeconds: 10
  {{- /*
  A new build takes no calls while the old one has a pod. Replacing one pod at a time would therefore
  leave the last old pod with all of the traffic, so the new ones start together.
  */}}
  {{- $maxSurge := .deployment | empty | ternary 1 "100%" }}
  {{- include "skillway.deployment" (set . "maxSurge" $maxSurge) | nindent 2 }}
      # The pod's first process then reaps what the skills' programs leave behind.
      shareProcessNamespace: true
      containers:
        - name: worker
          {{- include "skillway.container" . | nindent 10 }}
          {{- /* Flags rather than variables: an older binary refuses a flag, but would ignore a variable. */}}
          args:
            - worker
            - {{ quote .own.folder }}
            - --listen
            - 0.0.0.0:7500
            - --advertise
            - $(POD_IP):7500
            - --health-listen
            - 0.0.0.0:7501
            {{- with include "skillway.fleetNamespace" .root }}
            - --namespace
            - {{ quote . }}
            {{- end }}
            {{- with .deployment }}
            - --deployment
            - {{ quote . }}
            {{- end }}
            {{- with .build }}
            - --build
            - {{ quote . }}
            {{- end }}
            {{- if .own.locked }}
            - --locked
            {{- end }}
          ports:
            - { name: grpc, containerPort: 7500 }
            - { name: health, containerPort: 7501 }
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- include "skillway.env" . | nindent 12 }}
          readinessProbe:
            httpGet: { path: /readyz, port: health, scheme: HTTP }
            periodSeconds: 2
            timeoutSeconds: 2
          {{- /* No startup probe: /healthz does not wait for the skills, however slowly they start. */}}
          livenessProbe:
            httpGet: { path: /healthz, port: health, scheme: HTTP }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            {{- include "skillway.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "skillway.volumes" . | nindent 8 }}
---
{{ include "skillway.budget" . }}
{{- include "skillway.autoscaler" . }}
{{- include "skillway.networkPolicy" . }}
{{- end }}
