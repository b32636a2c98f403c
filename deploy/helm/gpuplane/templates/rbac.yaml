apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuplane.labels" . | nindent 4 }}
automountServiceAccountToken: {{ .Values.rbac.create }}
{{- if .Values.rbac.create }}
{{- /* files/rbac.yaml links to the file that `gpuplane cluster add` reads. */}}
{{- $scopes := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- if not $scopes.cluster }}
{{- fail "files/rbac.yaml must be a link to clusters/rbac.yaml. Use the chart from a checkout, or `helm package` it there." }}
{{- end }}
{{- $name := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- range $scope, $rules := $scopes }}
{{- $kind := eq $scope "cluster" | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "gpuplane.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" $scope }}{{ end }}
{{- if eq $scope "gpuplane-access" }}
{{- /* `gpuplane cluster add` may have made it, and Helm takes over no object. */}}
{{- $found := lookup "v1" "Namespace" "" $scope }}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $scope }}
  labels: {{- include "gpuplane.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
