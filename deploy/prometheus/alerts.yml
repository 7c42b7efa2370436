# Each alert has a section in docs/guides/runbook.md and a test in alerts.test.yml. After an edit, run scripts/generate.
#
# A counter's series begins with its first increment, which increase() does not see. So a series whose
# _created time lies inside the window counts in full. Grouping by namespace keeps two meshes apart.
groups:
  - name: jobmesh.queues
    rules:
      - alert: JobmeshBacklogGrowing
        expr: |
          max by (namespace, queue) (jobmesh_queue_depth) > 100
          and max by (namespace, queue) (jobmesh_queue_depth)
            > max by (namespace, queue) (max_over_time(jobmesh_queue_depth[1m] offset 10m))
          unless on (namespace, queue) jobmesh_queue_paused == 1
        # Longer than the offset, so that one large batch, which then drains, does not fire it.
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs reach the queue {{ $labels.queue }} faster than they are done: {{ $value }} wait"
          runbook: docs/guides/runbook.md#jobmeshbackloggrowing

      - alert: JobmeshOldJob
        expr: |
          max by (namespace, queue) (jobmesh_oldest_job_age_seconds) > 900
          unless on (namespace, queue) jobmesh_queue_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job in the queue {{ $labels.queue }} has been due for {{ $value | humanizeDuration }}"
          runbook: docs/guides/runbook.md#jobmesholdjob

      - alert: JobmeshQueueHeld
        # An average, because the gauge drops to 0 between two holds, while jobs are tried again.
        expr: |
          avg by (namespace, queue) (avg_over_time(jobmesh_queue_held[3m])) > 0.5
          unless on (namespace, queue) jobmesh_queue_paused == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The queue {{ $labels.queue }} is held, since its provider refuses the sender"
          runbook: docs/guides/runbook.md#jobmeshqueueheld

      - alert: JobmeshNoConsumer
        expr: |
          max by (namespace, queue) (jobmesh_queue_depth) > 0
          and on (namespace, queue) (jobmesh_workers == 0 or jobmesh_broker_consumers == 0)
          unless on (namespace, queue) jobmesh_queue_paused == 1
          unless on (namespace) max by (namespace) (jobmesh_broker_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No worker serves the queue {{ $labels.queue }}, where {{ $value }} wait"
          runbook: docs/guides/runbook.md#jobmeshnoconsumer

      - alert: JobmeshDeadLetters
        # The gauge sees deaths that can't pass through the broker; the counter sees letters that are no job.
        expr: |
          (
            sum by (namespace, queue) (
              last_over_time(jobmesh_dead_letters_total[10m])
                and last_over_time(jobmesh_dead_letters_created[10m]) > time() - 600
              or increase(jobmesh_dead_letters_total[10m])
            ) > 0
            or max by (namespace, queue) (jobmesh_dead_jobs)
              - max by (namespace, queue) (jobmesh_dead_jobs offset 10m) > 0
          )
          unless on (namespace, queue) jobmesh_queue_paused == 1
        labels: {severity: warning}
        annotations:
          summary: 'Dead letters from the queue {{ $labels.queue }}: {{ $value | printf "%.0f" }} in 10 minutes'
          runbook: docs/guides/runbook.md#jobmeshdeadletters

      - alert: JobmeshFailureRate
        expr: |
          (
            sum by (namespace, queue) (
              last_over_time(jobmesh_attempts_total{outcome=~"failed|retried|timed_out|lost"}[10m])
                and last_over_time(jobmesh_attempts_created[10m]) > time() - 600
              or increase(jobmesh_attempts_total{outcome=~"failed|retried|timed_out|lost"}[10m])
            ) >= 10
          )
          / sum by (namespace, queue) (
            last_over_time(jobmesh_attempts_total{outcome!~"snoozed|released|cancelled"}[10m])
              and last_over_time(jobmesh_attempts_created[10m]) > time() - 600
            or increase(jobmesh_attempts_total{outcome!~"snoozed|released|cancelled"}[10m])
          ) > 0.25
          unless on (namespace, queue) jobmesh_queue_paused == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts in the queue {{ $labels.queue }} fail"
          runbook: docs/guides/runbook.md#jobmeshfailurerate

  - name: jobmesh.services
    rules:
      - alert: JobmeshApiErrors
        expr: |
          (
            sum by (namespace) (
              last_over_time(jobmesh_http_requests_total{route!~"/healthz|/readyz", status=~"5.."}[5m])
                and last_over_time(jobmesh_http_requests_created[5m]) > time() - 300
              or increase(jobmesh_http_requests_total{route!~"/healthz|/readyz", status=~"5.."}[5m])
            ) >= 5
          )
          / sum by (namespace) (
            last_over_time(jobmesh_http_requests_total{route!~"/healthz|/readyz"}[5m])
              and last_over_time(jobmesh_http_requests_created[5m]) > time() - 300
            or increase(jobmesh_http_requests_total{route!~"/healthz|/readyz"}[5m])
          ) > 0.02
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The API answers {{ $value | humanizePercentage }} of requests with a server error"
          runbook: docs/guides/runbook.md#jobmeshapierrors

      - alert: JobmeshScheduleFailed
        expr: |
          sum by (namespace) (
            last_over_time(jobmesh_schedule_ticks_total{outcome="failed"}[10m])
              and last_over_time(jobmesh_schedule_ticks_created[10m]) > time() - 600
            or increase(jobmesh_schedule_ticks_total{outcome="failed"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A schedule came due, but its job was refused
          runbook: docs/guides/runbook.md#jobmeshschedulefailed

      - alert: JobmeshOldSnapshot
        expr: max by (namespace) (jobmesh_oldest_snapshot_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A snapshot has been open in PostgreSQL for over an hour, so dead rows pile up
          runbook: docs/guides/runbook.md#jobmesholdsnapshot

      - alert: JobmeshLedgerUnreachable
        expr: max by (namespace) (jobmesh_ledger_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher reaches PostgreSQL, so no job starts
          runbook: docs/guides/runbook.md#jobmeshledgerunreachable

      - alert: JobmeshBrokerUnreachable
        expr: max by (namespace) (jobmesh_broker_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher can publish to RabbitMQ, so jobs are accepted but wait
          runbook: docs/guides/runbook.md#jobmeshbrokerunreachable

      - alert: JobmeshDispatcherMissing
        expr: |
          (
            group by (namespace) (jobmesh_dispatcher_leading or jobmesh_http_requests_total)
            or on () absent(jobmesh_dispatcher_leading)
          )
          unless on (namespace) jobmesh_dispatcher_leading == 1
          unless on (namespace) max by (namespace) (jobmesh_ledger_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher leads, so jobs are accepted but wait
          runbook: docs/guides/runbook.md#jobmeshdispatchermissing
