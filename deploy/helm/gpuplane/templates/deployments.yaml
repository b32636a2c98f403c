{{- $roles := dict
      "web" (list "web")
      "watch" (list "watch")
      "beat" (list "beat")
      "placement" (list "worker" "--queue" "placement")
      "worker" (list "worker" "--queue" "default") }}
{{- $probe := list "python" "-m" "controlplane.probe" }}
{{- range $role, $arguments := $roles }}
{{- $values := get $.Values $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "gpuplane.labels" $ | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "gpuplane.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      annotations: {{ toJson $.Values.podAnnotations }}
      labels: {{- include "gpuplane.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
    spec:
      serviceAccountName: {{ $.Release.Name }}
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpuplane.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
      {{- include "gpuplane.pod" $ | nindent 6 }}
          args: {{ toJson $arguments }}
          resources: {{ toJson $values.resources }}
          # It fails until the process has started and when it is stuck, but not while a store or a cluster is down.
          startupProbe:
            exec: {command: {{ toJson $probe }}}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 200
          livenessProbe:
            exec: {command: {{ toJson $probe }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 3
          {{- if eq $role "web" }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: admission, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # Admission fails closed, so keep answering until API servers have stopped calling this pod.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          {{- end }}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "gpuplane.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuplane.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
{{- end }}
{{- end }}
