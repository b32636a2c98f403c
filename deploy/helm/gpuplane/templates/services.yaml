apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-web
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuplane.labels" . | nindent 4 }}
    app.kubernetes.io/component: web
spec:
  selector: {{- include "gpuplane.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-admission
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuplane.labels" . | nindent 4 }}
    app.kubernetes.io/component: admission
  annotations: {{ toJson .Values.admission.serviceAnnotations }}
spec:
  type: {{ .Values.admission.serviceType }}
  selector: {{- include "gpuplane.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: https, port: 8443, targetPort: admission}
