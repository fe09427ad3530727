{{- /* The same jobs and labels as prometheus/scrape.yaml. */}}
{{- if and .Values.monitoring.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}
{{- $namespaces := empty .Values.watchNamespaces | ternary (dict "any" true) (dict "matchNames" .Values.watchNamespaces) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "tailrace.monitor" (list . "brokers") | nindent 2 }}
spec:
  namespaceSelector: {{ toJson $namespaces }}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: tailrace-operator, app.kubernetes.io/component: broker}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: broker}
        - {action: replace, targetLabel: job, replacement: tailrace-broker}
        - {action: replace, targetLabel: cluster, sourceLabels: [__meta_kubernetes_pod_label_tailrace_dev_cluster]}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "tailrace.monitor" (list . "clusters") | nindent 2 }}
spec:
  namespaceSelector: {{ toJson $namespaces }}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: tailrace-operator, app.kubernetes.io/component: bootstrap}
  endpoints:
    - port: metrics
      path: /metrics/cluster
      interval: {{ .Values.monitoring.interval }}
      # A ServiceMonitor finds the Service's pods. Given the Service's address and no label of their own, they are one target.
      relabelings:
        - {action: replace, targetLabel: job, replacement: tailrace-cluster}
        - {action: replace, targetLabel: cluster, sourceLabels: [__meta_kubernetes_service_label_tailrace_dev_cluster]}
        - {action: replace, targetLabel: instance, sourceLabels: [cluster, __meta_kubernetes_namespace], separator: "."}
        - {action: replace, targetLabel: __address__, sourceLabels: [instance], replacement: "$1.svc:9308"}
        - {action: labeldrop, regex: "pod|container|node"}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "tailrace.monitor" (list . "operator") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tailrace.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, targetLabel: job, replacement: tailrace-operator}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- if .Values.monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tailrace.monitor" (list . "rules") | nindent 2 }}
spec:
  groups:
  {{- range $file := list "prometheus/rules.yaml" "prometheus/operator-rules.yaml" }}
  {{- range $group := ($.Files.Get $file | fromYaml).groups }}
  {{- $kept := list }}
  {{- range $group.rules }}
  {{- if .alert }}
  {{- /* The remedy travels with the alert, since no address of the runbooks is known to work. */}}
  {{- $runbook := index (splitList (printf "\n### %s\n" .alert) ($.Files.Get "runbooks.md")) 1 | splitList "\n#" | first | trim }}
  {{- $_ := set .annotations "description" (regexReplaceAll "\\[([^\\]]*)\\]\\([^)]*\\)" $runbook "${1}") }}
  {{- if contains "://" (toString $.Values.monitoring.rules.runbookUrl) }}
  {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $.Values.monitoring.rules.runbookUrl (lower .alert)) }}
  {{- end }}
  {{- end }}
  {{- if not (has .alert $.Values.monitoring.rules.disabled) }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- toYaml (list (dict "name" $group.name "rules" $kept)) | nindent 4 }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
