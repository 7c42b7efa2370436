# promtool test rules alerts.test.yml. Samples lie a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a backlog that grows fires; one that drains, is small or is paused does not
    interval: 1m
    input_series:
      - series: jobmesh_queue_depth{queue="email"}
        values: 0+50x40
      - series: jobmesh_queue_depth{queue="batch"}
        values: 0x10 9000-10x30
      - series: jobmesh_queue_depth{queue="small"}
        values: 0+2x40
      - series: jobmesh_queue_depth{queue="paused"}
        values: 0+50x40
      - series: jobmesh_queue_paused{queue="paused"}
        values: 1x40
    alert_rule_test:
      - alertname: JobmeshBacklogGrowing
        eval_time: 20m
        exp_alerts: []
      - alertname: JobmeshBacklogGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, queue: email}
            exp_annotations:
              summary: "Jobs reach the queue email faster than they are done: 1500 wait"
              runbook: docs/guides/runbook.md#jobmeshbackloggrowing

  - name: a queue that is held again and again fires; one that was held briefly or is paused does not
    interval: 1m
    input_series:
      - series: jobmesh_queue_held{queue="email"}
        values: 0x4 1x3 0 1x10
      - series: jobmesh_queue_held{queue="brief"}
        values: 0x7 1 0x10
      - series: jobmesh_queue_held{queue="paused"}
        values: 1x20
      - series: jobmesh_queue_paused{queue="paused"}
        values: 1x20
    alert_rule_test:
      - alertname: JobmeshQueueHeld
        eval_time: 7m
        exp_alerts: []
      - alertname: JobmeshQueueHeld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, queue: email}
            exp_annotations:
              summary: "The queue email is held, since its provider refuses the sender"
              runbook: docs/guides/runbook.md#jobmeshqueueheld

  - name: an old job fires once across a change of leader, unless its queue is paused
    interval: 1m
    input_series:
      - series: jobmesh_oldest_job_age_seconds{queue="email", instance="a"}
        values: 0+60x17 stale
      - series: jobmesh_oldest_job_age_seconds{queue="email", instance="b"}
        values: _x18 1080+60x10
      - series: jobmesh_oldest_job_age_seconds{queue="paused"}
        values: 0+60x40
      - series: jobmesh_queue_paused{queue="paused"}
        values: 1x40
    alert_rule_test:
      - alertname: JobmeshOldJob
        eval_time: 15m
        exp_alerts: []
      - alertname: JobmeshOldJob
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, queue: email}
            exp_annotations:
              summary: "A job in the queue email has been due for 21m 0s"
              runbook: docs/guides/runbook.md#jobmesholdjob

  - name: waiting jobs without a worker fire; an empty, served or paused queue does not
    interval: 1m
    input_series:
      - series: jobmesh_queue_depth{queue="email"}
        values: 3x10
      - series: jobmesh_workers{queue="email"}
        values: 0x10
      - series: jobmesh_queue_depth{queue="empty"}
        values: 0x10
      - series: jobmesh_workers{queue="empty"}
        values: 0x10
      - series: jobmesh_queue_depth{queue="served"}
        values: 3x10
      - series: jobmesh_workers{queue="served"}
        values: 1x10
      - series: jobmesh_queue_depth{queue="paused"}
        values: 3x10
      - series: jobmesh_workers{queue="paused"}
        values: 0x10
      - series: jobmesh_queue_paused{queue="paused"}
        values: 1x40
    alert_rule_test:
      - alertname: JobmeshNoConsumer
        eval_time: 2m
        exp_alerts: []
      - alertname: JobmeshNoConsumer
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, queue: email}
            exp_annotations:
              summary: "No worker serves the queue email, where 3 wait"
              runbook: docs/guides/runbook.md#jobmeshnoconsumer

  - name: the very first burst of dead letters fires at once, and ends
    interval: 1m
    input_series:
      - series: jobmesh_dead_letters_total{queue="email"}
        values: _x20 300x20
      - series: jobmesh_dead_letters_created{queue="email"}
        values: _x20 1190x20
      - series: jobmesh_dead_letters_total{queue="paused"}
        values: 0+5x40
      - series: jobmesh_queue_paused{queue="paused"}
        values: 1x40
    alert_rule_test:
      - alertname: JobmeshDeadLetters
        eval_time: 19m
        exp_alerts: []
      - alertname: JobmeshDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: email}
            exp_annotations:
              summary: "Dead letters from the queue email: 300 in 10 minutes"
              runbook: docs/guides/runbook.md#jobmeshdeadletters
      - alertname: JobmeshDeadLetters
        eval_time: 32m
        exp_alerts: []

  - name: old dead letters stay quiet when Prometheus first sees them
    interval: 1m
    input_series:
      - series: jobmesh_dead_letters_total{queue="email"}
        values: _x20 300x10
      - series: jobmesh_dead_letters_created{queue="email"}
        values: _x20 0x10
    alert_rule_test:
      - alertname: JobmeshDeadLetters
        eval_time: 21m
        exp_alerts: []

  - name: deaths fire even if no letter arrives
    interval: 1m
    input_series:
      - series: jobmesh_dead_jobs{queue="email"}
        values: 7x15 9x15
    alert_rule_test:
      - alertname: JobmeshDeadLetters
        eval_time: 15m
        exp_alerts: []
      - alertname: JobmeshDeadLetters
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, queue: email}
            exp_annotations:
              summary: "Dead letters from the queue email: 2 in 10 minutes"
              runbook: docs/guides/runbook.md#jobmeshdeadletters

  - name: the very first burst of failures fires, though its worker has gone since
    interval: 1m
    input_series:
      - series: jobmesh_attempts_total{queue="email", outcome="failed"}
        values: _x20 300 stale
      - series: jobmesh_attempts_created{queue="email", outcome="failed"}
        values: _x20 1190 stale
    alert_rule_test:
      - alertname: JobmeshFailureRate
        eval_time: 22m
        exp_alerts: []
      - alertname: JobmeshFailureRate
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: critical, queue: email}
            exp_annotations:
              summary: "100% of attempts in the queue email fail"
              runbook: docs/guides/runbook.md#jobmeshfailurerate
      - alertname: JobmeshFailureRate
        eval_time: 32m
        exp_alerts: []

  - name: steady failures fire; a small share, a handful, snoozes and a paused queue do not
    interval: 1m
    input_series:
      - series: jobmesh_attempts_total{queue="email", outcome="retried"}
        values: 0+10x20
      - series: jobmesh_attempts_total{queue="email", outcome="succeeded"}
        values: 0+10x20
      - series: jobmesh_attempts_total{queue="busy", outcome="failed"}
        values: 0+10x20
      - series: jobmesh_attempts_total{queue="busy", outcome="succeeded"}
        values: 0+900x20
      - series: jobmesh_attempts_total{queue="quiet", outcome="failed"}
        values: 0+0.2x20
      - series: jobmesh_attempts_total{queue="quiet", outcome="snoozed"}
        values: 0+50x20
      - series: jobmesh_attempts_total{queue="paused", outcome="failed"}
        values: 0+10x20
      - series: jobmesh_queue_paused{queue="paused"}
        values: 1x40
    alert_rule_test:
      - alertname: JobmeshFailureRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, queue: email}
            exp_annotations:
              summary: "50% of attempts in the queue email fail"
              runbook: docs/guides/runbook.md#jobmeshfailurerate

  - name: the very first burst of server errors fires; refusals and probes do not
    interval: 1m
    input_series:
      - series: jobmesh_http_requests_total{route="/v1/jobs", status="422"}
        values: 0+100x10 1000x20
      - series: jobmesh_http_requests_total{route="/readyz", status="503"}
        values: 0+10x30
      - series: jobmesh_http_requests_total{route="/v1/jobs", status="500"}
        values: _x20 40x10
      - series: jobmesh_http_requests_created{route="/v1/jobs", status="500"}
        values: _x20 1190x10
    alert_rule_test:
      - alertname: JobmeshApiErrors
        eval_time: 10m
        exp_alerts: []
      - alertname: JobmeshApiErrors
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The API answers 100% of requests with a server error"
              runbook: docs/guides/runbook.md#jobmeshapierrors

  - name: the ledger is unreachable only if no dispatcher reaches it, and that is the one alert
    interval: 1m
    input_series:
      - series: jobmesh_ledger_up{instance="a"}
        values: 0x15
      - series: jobmesh_ledger_up{instance="b"}
        values: 1x5 0x10
      - series: jobmesh_dispatcher_leading{instance="b"}
        values: 1x5 0x10
    alert_rule_test:
      - alertname: JobmeshLedgerUnreachable
        eval_time: 5m
        exp_alerts: []
      - alertname: JobmeshLedgerUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No dispatcher reaches PostgreSQL, so no job starts"
              runbook: docs/guides/runbook.md#jobmeshledgerunreachable
      - alertname: JobmeshDispatcherMissing
        eval_time: 12m
        exp_alerts: []

  - name: a broker that is away is one alert, not one for each queue
    interval: 1m
    input_series:
      - series: jobmesh_broker_up
        values: 1x2 0x10
      - series: jobmesh_queue_depth{queue="email"}
        values: 3x12
      - series: jobmesh_workers{queue="email"}
        values: 1x2 0x10
    alert_rule_test:
      - alertname: JobmeshBrokerUnreachable
        eval_time: 4m
        exp_alerts: []
      - alertname: JobmeshBrokerUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No dispatcher can publish to RabbitMQ, so jobs are accepted but wait"
              runbook: docs/guides/runbook.md#jobmeshbrokerunreachable
      - alertname: JobmeshNoConsumer
        eval_time: 8m
        exp_alerts: []

  - name: a change of leader is quiet; the loss of the last dispatcher fires
    interval: 1m
    input_series:
      - series: jobmesh_dispatcher_leading{instance="a"}
        values: 1x3 stale
      - series: jobmesh_dispatcher_leading{instance="b"}
        values: 0x4 1x5 stale
    alert_rule_test:
      - alertname: JobmeshDispatcherMissing
        eval_time: 6m
        exp_alerts: []
      - alertname: JobmeshDispatcherMissing
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No dispatcher leads, so jobs are accepted but wait"
              runbook: docs/guides/runbook.md#jobmeshdispatchermissing

  - name: one mesh's dispatcher does not cover for another's
    interval: 1m
    input_series:
      - series: jobmesh_dispatcher_leading{namespace="staging"}
        values: 1x10
      - series: jobmesh_http_requests_total{namespace="staging"}
        values: 1x10
      - series: jobmesh_http_requests_total{namespace="live"}
        values: 1x10
    alert_rule_test:
      - alertname: JobmeshDispatcherMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: live}
            exp_annotations:
              summary: "No dispatcher leads, so jobs are accepted but wait"
              runbook: docs/guides/runbook.md#jobmeshdispatchermissing

  - name: a snapshot fires once it is an hour old, and not during a shorter backup
    interval: 1m
    input_series:
      - series: jobmesh_oldest_snapshot_age_seconds
        values: 0+60x39 0+60x70
    alert_rule_test:
      - alertname: JobmeshOldSnapshot
        eval_time: 39m
        exp_alerts: []
      - alertname: JobmeshOldSnapshot
        eval_time: 105m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A snapshot has been open in PostgreSQL for over an hour, so dead rows pile up
              runbook: docs/guides/runbook.md#jobmesholdsnapshot

  - name: the first tick that fails fires; one that is skipped does not
    interval: 1m
    input_series:
      - series: jobmesh_schedule_ticks_total{outcome="skipped"}
        values: 0+1x30
      - series: jobmesh_schedule_ticks_total{outcome="failed"}
        values: _x20 1x10
      - series: jobmesh_schedule_ticks_created{outcome="failed"}
        values: _x20 1190x10
    alert_rule_test:
      - alertname: JobmeshScheduleFailed
        eval_time: 19m
        exp_alerts: []
      - alertname: JobmeshScheduleFailed
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A schedule came due, but its job was refused
              runbook: docs/guides/runbook.md#jobmeshschedulefailed
