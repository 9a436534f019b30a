{{- $repository := required "set image.repository to where you pushed the image of deploy/Dockerfile" .Values.image.repository }}
{{- $scheme := empty .Values.secrets.tls | ternary "HTTP" "HTTPS" }}
{{- $mounted := include "spanseal.mounted" . | fromYaml }}
{{- $scraping := dict "prometheus.io/scrape" "true" "prometheus.io/port" "4319" "prometheus.io/scheme" (lower $scheme) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "spanseal.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "spanseal.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spanseal.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "spanseal.config" . | sha256sum | quote }}
        {{- mustMergeOverwrite $scraping .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "spanseal.name" . }}
      # A Service called spanseal would otherwise fill the environment with SPANSEAL_* variables.
      enableServiceLinks: false
      # After the drain, requests under way are answered and the queues get a last chance.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "spanseal.selector" . | nindent 14 }}
      containers:
        - name: spanseal
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          # As variables, these also reach the commands that `kubectl exec` runs.
          env:
            - name: SPANSEAL_CONFIG
              value: /etc/spanseal/config/config.yaml
            - name: SPANSEAL_STORE
              valueFrom:
                secretKeyRef:
                  name: {{ required "secrets.store must name a Secret" .Values.secrets.store | quote }}
                  key: url
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
            - {name: api, containerPort: 4319}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/spanseal/config, readOnly: true}
            {{- range $purpose, $_ := $mounted }}
            - {name: {{ $purpose }}, mountPath: /etc/spanseal/{{ $purpose }}, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "spanseal.name" . }}
        {{- range $purpose, $secret := $mounted }}
        - name: {{ $purpose }}
          secret:
            secretName: {{ $secret | quote }}
            defaultMode: 288 # 0440
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
