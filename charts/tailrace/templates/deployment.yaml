apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tailrace.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # Spelled out, so that Helm owns these fields and can roll back to a chart that has none.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "tailrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tailrace.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "tailrace.pod" . | nindent 6 }}
      # A standby is of use only on another node.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "tailrace.selector" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "tailrace.container" . | nindent 10 }}
          args:
            - run
            {{- include "tailrace.flags" . | nindent 12 }}
            - --log-level={{ .Values.logging.level }}
            - --log-format={{ .Values.logging.format }}
            {{- if .Values.crds.manage }}
            - --manage-crds
            {{- end }}
            {{- with .Values.clusterDomain }}
            - --cluster-domain={{ . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
