# Cases for `promtool test rules`.
rule_files: [rules.yml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - { series: retro_gauges_read_timestamp_seconds, values: 0+60x30 }
      - { series: 'retro_oldest_due_seconds{task="mail"}', values: 2x30 }
      - { series: 'retro_dead_letters{task="mail"}', values: 5x30 }
      - { series: 'retro_jobs_total{task="mail",outcome="dead"}', values: 5x30 }
      - { series: 'retro_give_ups_total{name="find",reason="not_retriable"}', values: 0+600x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }

  - name: calls give up, and jobs wait
    interval: 1m
    input_series:
      - { series: 'retro_give_ups_total{name="find",reason="max_retries"}', values: 0+60x30 }
      - { series: 'retro_oldest_due_seconds{task="mail"}', values: 0+60x30 }
    alert_rule_test:
      - { alertname: CallsAreGivingUp, eval_time: 15m, exp_alerts: [exp_labels: { name: find }] }
      - { alertname: JobsAreWaiting, eval_time: 15m, exp_alerts: [exp_labels: { task: mail }] }

  - name: the worker has ended, and its process lives
    interval: 1m
    input_series:
      - { series: retro_gauges_read_timestamp_seconds, values: 0+60x10 600x20 }
    alert_rule_test:
      - { alertname: NoWorkerIsRunning, eval_time: 11m, exp_alerts: [] }
      - { alertname: NoWorkerIsRunning, eval_time: 13m, exp_alerts: [exp_labels: {}] }

  - name: no process is left
    interval: 1m
    input_series:
      - { series: retro_gauges_read_timestamp_seconds, values: 0+60x10 stale }
    alert_rule_test:
      - { alertname: NoWorkerIsRunning, eval_time: 12m, exp_alerts: [exp_labels: {}] }

  - name: jobs die beside a replay, so the gauge falls
    interval: 1m
    input_series:
      - { series: 'retro_dead_letters{task="mail"}', values: 100x20 3x10 }
      - { series: 'retro_jobs_total{task="mail",outcome="dead"}', values: 100x20 103x10 }
    alert_rule_test:
      - { alertname: NewDeadLetters, eval_time: 25m, exp_alerts: [exp_labels: { task: mail }] }

  - name: a task's first job dies, so its counter is new
    interval: 1m
    input_series:
      - { series: 'retro_dead_letters{task="mail"}', values: 0x20 1x10 }
      - { series: 'retro_jobs_total{task="mail",outcome="dead"}', values: _x21 1x10 }
    alert_rule_test:
      - { alertname: NewDeadLetters, eval_time: 25m, exp_alerts: [exp_labels: { task: mail }] }
