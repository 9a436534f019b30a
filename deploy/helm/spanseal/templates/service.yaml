apiVersion: v1
kind: Service
metadata:
  {{- include "spanseal.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "spanseal.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 4317, targetPort: grpc}
    - {name: http, port: 4318, targetPort: http}
    - {name: api, port: 4319, targetPort: api}
