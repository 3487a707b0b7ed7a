{{- range $name, $stated := .Values.workers }}
{{- $worker := deepCopy $.Values.workerDefaults }}
{{- range $key, $value := $stated }}
{{- $_ := set $worker $key $value }}
{{- end }}
{{- $this := dict "root" $ "name" (printf "worker-%s" $name) "own" $worker }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "skillway.metadata" $this | nindent 2 }}
spec:
  # An open port does not yet mean that the skills are published.
  minReadySeconds: 10
  {{- include "skillway.deployment" $this | nindent 2 }}
      # The pod's first process then reaps what the skills' programs leave behind.
      shareProcessNamespace: true
      containers:
        - name: worker
          {{- include "skillway.container" $this | nindent 10 }}
          args:
            - worker
            - {{ required (printf "set workers.%s.folder" $name) $worker.folder | quote }}
            - --listen
            - 0.0.0.0:7500
            - --advertise
            - $(POD_IP):7500
          ports:
            - { name: grpc, containerPort: 7500 }
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- include "skillway.env" $this | nindent 12 }}
          readinessProbe:
            tcpSocket: { port: grpc }
            periodSeconds: 2
          livenessProbe:
            tcpSocket: { port: grpc }
            failureThreshold: 6
          volumeMounts:
            {{- include "skillway.volumeMounts" $this | nindent 12 }}
      volumes:
        {{- include "skillway.volumes" $this | nindent 8 }}
---
{{ include "skillway.budget" $this }}
{{- end }}
