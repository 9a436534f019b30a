apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "spanseal.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "spanseal.config" . | nindent 4 }}
