{{- define "gpuplane.selector" -}}
app.kubernetes.io/name: gpuplane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuplane.labels" -}}
{{ include "gpuplane.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What every pod's spec has. Its one container comes last, so that callers can add to it. */}}
{{- define "gpuplane.pod" -}}
# Otherwise each Service would add variables that begin with GPUPLANE_.
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: tmp
    emptyDir: {}
containers:
  - name: gpuplane
    image: "{{ required "Set image.repository." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
    envFrom:
      - secretRef:
          name: {{ required "Set existingSecret. values.yaml lists its keys." .Values.existingSecret | quote }}
    env:
      - name: POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
      {{- $service := printf "https://%s-admission.%s.svc:8443" .Release.Name .Release.Namespace }}
      {{- $settings := dict
            "GPUPLANE_URL" .Values.url
            "GPUPLANE_ADMISSION_URL" (.Values.admission.url | default $service)
            "GPUPLANE_OWN_NAMESPACE" .Release.Namespace }}
      {{- $settings = mergeOverwrite $settings .Values.settings }}
      {{- /* Prometheus asks each pod by its address. */}}
      {{- $_ := set $settings "GPUPLANE_ALLOWED_HOSTS" (printf "$(POD_IP),[$(POD_IP)],%s" (get $settings "GPUPLANE_ALLOWED_HOSTS")) }}
      {{- range $name, $value := $settings }}
      - name: {{ $name }}
        {{- /* Helm reads numbers as floats, and would print a large one with an exponent. */}}
        value: {{ ternary (toJson $value) $value (kindIs "float64" $value) | quote }}
      {{- end }}
{{- end }}
