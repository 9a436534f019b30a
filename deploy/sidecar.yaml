# An agent with spanseal as a native sidecar (Kubernetes 1.29 or later). The sidecar stores spans in
# PostgreSQL, and the gateway seals them. Put in your two images; docs/kubernetes.md has the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanseal-sidecar
data:
  config.yaml: |
    role: receiver
    keys: /etc/spanseal/keys
    receivers:
      otlp:
        protocols:
          grpc: {endpoint: "localhost:4317"}
          http: {endpoint: "localhost:4318"}
    # The kubelet probes the pod's address, not its loopback.
    api: {endpoint: "0.0.0.0:4319"}
    # A native sidecar is stopped after the agent has exited, so little can still be on its way.
    drain: 2s
    log: {encoding: json}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "4319"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # For the agent and then the sidecar, which needs up to 20 seconds.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: spanseal
          image: registry.example.com/spanseal:0.2.0
          restartPolicy: Always
          args: [serve, --config, /etc/spanseal/config/config.yaml]
          env:
            - name: SPANSEAL_STORE
              valueFrom:
                secretKeyRef: {name: spanseal-receiver, key: url}
          ports:
            - {name: spanseal-api, containerPort: 4319}
          # The agent starts once its spans can be stored. There is no readiness probe, since that would
          # take the agent out of service whenever the database is away.
          startupProbe:
            httpGet: {path: /readyz, port: spanseal-api}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: spanseal-api}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spanseal-config, mountPath: /etc/spanseal/config, readOnly: true}
            - {name: spanseal-keys, mountPath: /etc/spanseal/keys, readOnly: true}
      containers:
        - name: agent
          image: registry.example.com/agent:1.0.0
          env:
            - {name: OTEL_SERVICE_NAME, value: support-agent}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://localhost:4318"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
            # A call that is not sampled is not in the evidence.
            - {name: OTEL_TRACES_SAMPLER, value: always_on}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: spanseal-config
          configMap: {name: spanseal-sidecar}
        - name: spanseal-keys
          secret:
            secretName: spanseal-receiver
            defaultMode: 288 # 0440
            items:
              - {key: intake.pem, path: intake.pem}
