# For `promtool test rules`. Four scrapes a minute; "a" has a gap in minute 2, and dies in minute 4.
rule_files:
  - ../../deploy/prometheus/recording.yml
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 15s
tests:
  - interval: 15s
    input_series:
      - series: pmc_up{instance="a"}
        values: 1x13 0x20
      - series: pmc_measurement_seconds_total{instance="a"}
        values: 0+16x13 stale # not 15: the daemon's span is the one that counts
      - series: pmc_events_total{instance="a", event="e"}
        values: 0+6400x13 stale
      - series: pmc_event_squared_error_total{instance="a", event="e"}
        values: 0+16384x13 stale
      - series: pmc_event_time_seconds_total{instance="a", event="e", how="counted"}
        values: 0+4x13 stale
      - series: pmc_event_time_seconds_total{instance="a", event="e", how="estimated"}
        values: 0+12x13 stale
      - series: pmc_event_time_seconds_total{instance="a", event="e", how="lost"}
        values: 0x5 3x7 stale
    promql_expr_test:
      - expr: pmc:events:rate1m + 0
        eval_time: 1m
        exp_samples: [{labels: '{instance="a", event="e"}', value: 400}]
      - expr: pmc:event_coverage:ratio1m + 0
        eval_time: 1m
        exp_samples: [{labels: '{instance="a", event="e"}', value: 0.25}]
      - expr: pmc:events_error:rate1m + 0 # 4 of noise and 3 of bias
        eval_time: 1m
        exp_samples: [{labels: '{instance="a", event="e"}', value: 5}]
      - expr: pmc:events:rate1m
        eval_time: 2m
        exp_samples: []
      - expr: pmc:events:rate1m + 0
        eval_time: 3m
        exp_samples: [{labels: '{instance="a", event="e"}', value: 400}]
      - expr: pmc:events:rate1m
        eval_time: 3m30s
        exp_samples: []
    alert_rule_test:
      - alertname: PmcDaemonDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: pmcd on a cannot be read. The exporter's log says why.
