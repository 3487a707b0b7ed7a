{{- $router := .Values.router }}
{{- /* `helm upgrade --reuse-values` brings no defaults for keys that the last chart lacked. */}}
{{- $store := .Values.store | default dict }}
{{- $this := dict "root" . "name" "router" "own" $router }}
{{- $scheme := $router.tlsSecret | empty | ternary "HTTP" "HTTPS" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skillway.metadata" $this | nindent 2 }}
data:
  router.toml: {{ quote $router.config }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "skillway.metadata" $this | nindent 2 }}
spec:
  {{- include "skillway.deployment" $this | nindent 2 }}
      containers:
        - name: router
          {{- include "skillway.container" $this | nindent 10 }}
          args:
            - router
            - --listen
            - 0.0.0.0:7400
            - --config
            - /etc/skillway/config/router.toml
            {{- with include "skillway.fleetNamespace" . }}
            - --namespace
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: api, containerPort: 7400 }
          envFrom:
            - secretRef: { name: {{ quote .Values.secret }} }
          env:
            {{- include "skillway.env" $this | nindent 12 }}
            {{- with $store.urlSecret }}
            - name: SKILLWAY_STORE
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: url }
            {{- end }}
            {{- with $store.previousUrlSecret }}
            - name: SKILLWAY_PREVIOUS_STORE
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: url }
            {{- end }}
            {{- if $router.tlsSecret }}
            - { name: SKILLWAY_TLS_CERT, value: /etc/skillway/tls/tls.crt }
            - { name: SKILLWAY_TLS_KEY, value: /etc/skillway/tls/tls.key }
            {{- if $router.clientCertificates }}
            - { name: SKILLWAY_TLS_CLIENT_CA, value: /etc/skillway/tls/ca.crt }
            {{- end }}
            {{- end }}
          readinessProbe:
            httpGet: { path: /readyz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: { command: [sleep, {{ quote $router.stopDelaySeconds }}] }
          volumeMounts:
            {{- include "skillway.volumeMounts" $this | nindent 12 }}
            - { name: config, mountPath: /etc/skillway/config, readOnly: true }
            {{- if $router.tlsSecret }}
            - { name: tls, mountPath: /etc/skillway/tls, readOnly: true }
            {{- end }}
            {{- if $store.tlsSecret }}
            - { name: store-tls, mountPath: /etc/skillway/store, readOnly: true }
            {{- end }}
      volumes:
        {{- include "skillway.volumes" $this | nindent 8 }}
        - { name: config, configMap: { name: {{ include "skillway.name" $this }} } }
        {{- with $router.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with $store.tlsSecret }}
        - { name: store-tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "skillway.metadata" $this | nindent 2 }}
spec:
  type: {{ $router.serviceType }}
  selector:
    {{- include "skillway.selector" $this | nindent 4 }}
  ports:
    - { name: api, port: {{ $router.port }}, targetPort: api }
---
{{ include "skillway.budget" $this }}
{{- include "skillway.autoscaler" $this }}
{{- include "skillway.networkPolicy" $this }}
