{{- define "spanseal.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "spanseal.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "spanseal.metadata" -}}
name: {{ include "spanseal.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "spanseal.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The Secrets that are mounted, each in /etc/spanseal/<its key here>. */}}
{{- define "spanseal.mounted" -}}
keys: {{ required "secrets.keys must name a Secret" .Values.secrets.keys | quote }}
{{- if eq .Values.auth "token" }}
senders: {{ required "secrets.senders must name a Secret, unless auth is none" .Values.secrets.senders | quote }}
{{- end }}
{{- range $purpose, $secret := pick .Values.secrets "api" "tls" }}
{{- if $secret }}
{{ $purpose }}: {{ $secret | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "spanseal.tls" -}}
{{- if .Values.secrets.tls -}}
tls: {cert_file: /etc/spanseal/tls/tls.crt, key_file: /etc/spanseal/tls/tls.key}
{{- end -}}
{{- end -}}

{{- define "spanseal.defaults" -}}
keys: /etc/spanseal/keys
drain: {{ int .Values.drainSeconds }}s
log: {encoding: json}
receivers:
  otlp:
    protocols:
      {{- range $protocol, $port := dict "grpc" 4317 "http" 4318 }}
      {{ $protocol }}:
        endpoint: "{{ $.Values.listen }}:{{ $port }}"
        auth: {{ eq $.Values.auth "token" | ternary "{authenticator: bearertokenauth}" "none" }}
        {{ include "spanseal.tls" $ }}
      {{- end }}
{{- if eq .Values.auth "token" }}
extensions:
  bearertokenauth: {filename: /etc/spanseal/senders/tokens}
{{- end }}
api:
  endpoint: "{{ .Values.listen }}:4319"
  {{ include "spanseal.tls" . }}
  {{- if .Values.secrets.api }}
  token_file: /etc/spanseal/api/tokens
  {{- end }}
  {{- $service := printf "%s.%s" (include "spanseal.name" .) .Release.Namespace }}
  allowed_hosts: {{ list (include "spanseal.name" .) $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) | toJson }}
{{- end -}}

{{- define "spanseal.config" -}}
{{- mustMergeOverwrite (include "spanseal.defaults" . | fromYaml) (deepCopy .Values.config) | toYaml -}}
{{- end -}}
