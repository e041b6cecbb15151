# Rates over the last minute, for each measurement and event.
#
# They subtract two scrapes and divide by the span that the daemon says lies between them. rate()
# would extrapolate, show a gap as a lull, and go on giving values after the daemon has died.
# Subtracting is safe: a series of pmcd never resets.
groups:
  - name: pmc-recording
    rules:
      - record: pmc:event_time_seconds:increase1m
        expr: pmc_event_time_seconds_total - pmc_event_time_seconds_total offset 1m

      - record: pmc:event_coverage:ratio1m
        expr: >-
          pmc:event_time_seconds:increase1m{how="counted"}
          / ignoring (how) (sum without (how) (pmc:event_time_seconds:increase1m) > 0)

      # Absent if the window has a gap, and so is every rate below.
      - record: pmc:event_span_seconds:increase1m
        expr: >-
          (sum without (how) (pmc:event_time_seconds:increase1m{how="lost"}) == 0)
          + ignoring (event) group_left ()
          (pmc_measurement_seconds_total - pmc_measurement_seconds_total offset 1m > 0)
          unless pmc:event_coverage:ratio1m == 0

      - record: pmc:events:rate1m
        expr: >-
          (pmc_events_total - pmc_events_total offset 1m)
          / ignoring (unit) group_left () pmc:event_span_seconds:increase1m

      - record: pmc:event_seconds:rate1m
        expr: >-
          (pmc_event_seconds_total - pmc_event_seconds_total offset 1m)
          / pmc:event_span_seconds:increase1m

      - record: pmc:event_bytes:rate1m
        expr: >-
          (pmc_event_bytes_total - pmc_event_bytes_total offset 1m)
          / pmc:event_span_seconds:increase1m

      - record: pmc:event_joules:rate1m
        expr: >-
          (pmc_event_joules_total - pmc_event_joules_total offset 1m)
          / pmc:event_span_seconds:increase1m

      - record: pmc:cpu_events:rate1m
        expr: >-
          (pmc_cpu_events_total - pmc_cpu_events_total offset 1m)
          / ignoring (cpu, unit) group_left () pmc:event_span_seconds:increase1m

      # Half the width of the rate's 95% interval, as pmcctl works it out: the random part, and 1%
      # of what was estimated.
      - record: pmc:events_error:rate1m
        expr: >-
          sqrt(
            (0.01 * pmc:events:rate1m * (1 - pmc:event_coverage:ratio1m)) ^ 2
            + (pmc_event_squared_error_total - pmc_event_squared_error_total offset 1m)
              / pmc:event_span_seconds:increase1m ^ 2
          )

      # A ratio takes both its events from one measurement, in one mode.
      - record: pmc:events_by_mode:rate1m
        expr: >-
          label_replace(
            label_replace(
              pmc:events:rate1m{event=~"(instructions|cycles|branches|branch-misses):(u|k|uk)"},
              "mode", "$1", "event", ".*:(.*)"),
            "event", "$1", "event", "(.*):.*")

      - record: pmc:instructions_per_cycle:ratio1m
        expr: >-
          pmc:events_by_mode:rate1m{event="instructions"}
          / ignoring (event) (pmc:events_by_mode:rate1m{event="cycles"} > 0)

      - record: pmc:branch_misses_per_branch:ratio1m
        expr: >-
          pmc:events_by_mode:rate1m{event="branch-misses"}
          / ignoring (event) (pmc:events_by_mode:rate1m{event="branches"} > 0)

      # Never over measurements: two of them may count the same event.
      - record: job:pmc_events:rate1m
        expr: sum by (job, owner, measurement, event) (pmc:events:rate1m)
