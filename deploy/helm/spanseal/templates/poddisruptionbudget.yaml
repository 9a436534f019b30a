apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "spanseal.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "spanseal.selector" . | nindent 6 }}
