{{- define "tailrace.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "tailrace.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{/* Not empty for the image that is built from source. No registry has it. */}}
{{- define "tailrace.isLocalImage" -}}
{{ if eq (include "tailrace.image" .) "tailrace:dev" }}true{{ end }}
{{- end }}

{{- define "tailrace.selector" -}}
app.kubernetes.io/name: tailrace-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tailrace.labels" -}}
{{ include "tailrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the operator's pod and that of its uninstall hook share. */}}
{{- define "tailrace.pod" -}}
serviceAccountName: {{ include "tailrace.name" . }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift assigns the ids, and refuses a pod that asks for its own. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
{{- with get $.Values $field }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tailrace.container" -}}
image: {{ include "tailrace.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy | default (include "tailrace.isLocalImage" . | empty | ternary "IfNotPresent" "Never") }}
command: [/usr/local/bin/tailrace-operator]
env:
  - name: POD_NAME
    valueFrom:
      fieldRef:
        fieldPath: metadata.name
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "tailrace.flags" -}}
- --name={{ include "tailrace.name" . }}
- {{ printf "--broker-image=%s" (include "tailrace.image" .) | quote }}
{{- with .Values.watchNamespaces }}
- --namespaces={{ join "," . }}
{{- end }}
{{- end }}

{{/* A role with these "rules", bound to the operator: in "namespace", or else everywhere. */}}
{{- define "tailrace.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s%s" (include "tailrace.name" .root) .suffix }}
{{- $metadata := dict "name" $name "labels" (include "tailrace.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tailrace.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* The metadata of one of the Prometheus Operator's resources, from the root and a name. */}}
{{- define "tailrace.monitor" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (dict) $root.Values.monitoring.labels (include "tailrace.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}
