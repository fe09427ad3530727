{{- define "tailrace.rules.everywhere" -}}
# Never confined to namespaces: a Role goes with its namespace, and would leave the finalizers there.
- apiGroups: [tailrace.dev]
  resources: [clusters, consumergroups, users]
  verbs: [list, watch]
# Patched only to add and remove the finalizer.
- apiGroups: [tailrace.dev]
  resources: [topics]
  verbs: [list, watch, patch]
# For a pod's rack and address, whether its node is ready, and where it could move.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get]
# Read for their release, and to tell the deletion of a Topic or a User from that of its definition.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [clusters.tailrace.dev, consumergroups.tailrace.dev, topics.tailrace.dev, users.tailrace.dev]
  verbs: [get{{ if .Values.crds.manage }}, create, patch{{ end }}]
{{- end }}

{{- define "tailrace.rules.managed" -}}
- apiGroups: [tailrace.dev]
  resources: [clusters/status, consumergroups/status, topics/status, users/status]
  verbs: [update, patch]
# Deleted, without its pods, to change the size of new volumes.
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
# Certificates and passwords. They are read by name, and never listed, watched or deleted.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update]
# Patched with an annotation, which makes the kubelet refresh their certificates at once.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Deleted when its annotation asks for that, or to move a broker that shares a node.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch, patch, delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "tailrace.rules.own" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "tailrace.name" . }}]
  verbs: [get, update]
# For the uninstall hook.
- apiGroups: [apps]
  resources: [deployments/scale]
  resourceNames: [{{ include "tailrace.name" . }}]
  verbs: [patch]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tailrace.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
{{ include "tailrace.grant" (dict "root" . "suffix" "" "rules" "tailrace.rules.everywhere") }}
{{ include "tailrace.grant" (dict "root" . "suffix" "-own" "rules" "tailrace.rules.own" "namespace" .Release.Namespace) }}
{{- range .Values.watchNamespaces | default (list "") }}
{{ include "tailrace.grant" (dict "root" $ "suffix" "-managed" "rules" "tailrace.rules.managed" "namespace" .) }}
{{- end }}
