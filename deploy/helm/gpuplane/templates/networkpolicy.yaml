{{- with .Values.admission.allowedCIDRs }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-web
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "gpuplane.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuplane.selector" $ | nindent 6 }}
      app.kubernetes.io/component: web
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
    - ports: [{port: admission}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ . | quote }}}
        {{- end }}
{{- end }}
