# Alert rules for Prometheus. Every replica reports the state of the shared store, so such an alert
# fires once and not for each pod.
groups:
  - name: spanseal
    rules:
      - alert: SpansealStoreDown
        expr: spanseal_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "spanseal cannot reach its store, and asks senders to retry."
          description: "Check the database, its disk and the credentials. The log has the cause."
      - alert: SpansealLedgerHalted
        expr: max without (instance, pod) (spanseal_ledger_halted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Signing has stopped, since a witness has seen more of the ledger than the store holds."
          description: "Spans are still stored. If a backup was restored, run `spanseal ledger recover`."
      - alert: SpansealSealingBehind
        expr: max without (instance, pod) (spanseal_oldest_due_run_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Runs that are due are not being sealed."
          description: "Check that a replica with the signing key runs, and read its log."
      - alert: SpansealRunsSetAside
        expr: max without (instance, pod) (spanseal_set_aside_runs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some runs cannot be sealed."
          description: "`spanseal runs --json` gives the problem of each."
      - alert: SpansealRequestsRefused
        expr: rate(spanseal_refused_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests are being refused: {{ $labels.reason }}."
          description: "Senders retry after overloaded, store and queue_full. After the other reasons, their spans are lost."
      - alert: SpansealSpansRefused
        expr: increase(spanseal_refused_items_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Single items were refused and will not be sent again."
          description: "The reply to the sender has the reason, such as a bad id or `limits.spans_per_run`."
      - alert: SpansealQueueFilling
        expr: max without (instance, pod) (spanseal_queue_bytes / spanseal_queue_capacity_bytes) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue for the next hop is more than half full."
          description: "Check the next hop. When the queue is full, senders are asked to retry or the oldest copies are dropped."
      - alert: SpansealCopiesSetAside
        expr: max without (instance, pod) (spanseal_set_aside_bytes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The next hop has refused some copies for good."
          description: "Fix the cause that the log names, then run `spanseal queue --retry`."
      - alert: SpansealCopiesLost
        expr: >-
          increase(spanseal_forward_dropped_bytes_total[15m]) > 0
          or increase(spanseal_forward_rejected_items_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Copies were dropped from a full queue, or rejected by the next hop."
          description: "The tracing backend lacks them. The evidence is not affected."
      - alert: SpansealWitnessBehind
        expr: max without (instance, pod) (spanseal_witness_lag_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest seals have not been vouched for."
          description: "Check the witnesses and timestamp authorities. Sealing goes on."
      - alert: SpansealDeliveryBehind
        expr: >-
          max without (instance, pod) (spanseal_delivery_lag_seconds) > 600
          and max without (instance, pod) (spanseal_delivery_backlog_bundles) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sealed bundles are not reaching their folder or bucket."
          description: "The log has the cause. They stay in the store, and retention leaves them there."
