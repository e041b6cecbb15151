# These say when the numbers cannot be trusted. What a bad number is depends on your programs.
groups:
  - name: pmc-alerts
    rules:
      - alert: PmcExporterDown
        expr: up{job="pmc"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The exporter on {{ $labels.instance }} does not answer.

      - alert: PmcDaemonDown
        expr: pmc_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: pmcd on {{ $labels.instance }} cannot be read. The exporter's log says why.

      - alert: PmcDaemonProblem
        expr: pmc_daemon_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: pmcd on {{ $labels.instance }} has a problem. `pmcctl status` shows it.

      - alert: PmcMeasurementMissing
        expr: pmc_named_measurement_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is not running on {{ $labels.instance }}."

      # These two are for standing measurements, so that no user's experiment can page anyone.
      - alert: PmcEventHasGaps
        expr: pmc:event_time_seconds:increase1m{owner="system", how="lost"} > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.event }} on {{ $labels.instance }} keeps having gaps.
            `pmcctl read system/{{ $labels.measurement }}` says why.

      - alert: PmcEstimatePoor
        expr: pmc:events_error:rate1m{owner="system"} / (pmc:events:rate1m > 0) > 0.2
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.event }} on {{ $labels.instance }} is known only to
            {{ $value | humanizePercentage }}. Count fewer events, or make it exact.

      - alert: PmcCountersStarved
        expr: pmc_pmu_starved_events > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Another tool holds the counters of {{ $labels.pmu }} on {{ $labels.instance }}.
