{{- /* Neither may write a status, which says what a resource owns. */}}
{{- if ne (toString (.Values.rbac).aggregate) "false" }}
{{- $roles := dict "view" (list "view" "edit" "admin") "edit" (list "edit" "admin") }}
{{- range $role, $into := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels:
    {{- include "tailrace.labels" $ | nindent 4 }}
    {{- range $into }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [tailrace.dev]
    resources: [clusters, consumergroups, topics, users]
    verbs: [get, list, watch{{ if eq $role "edit" }}, create, update, patch, delete, deletecollection{{ end }}]
  - apiGroups: [tailrace.dev]
    resources: [clusters/scale]
    verbs: [get{{ if eq $role "edit" }}, update, patch{{ end }}]
{{- end }}
{{- end }}
