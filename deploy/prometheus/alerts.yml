groups:
  - name: skillway-routers
    rules:
      - alert: SkillwayRouterDown
        expr: up{job="skillway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: SkillwayRegistryLost
        expr: skillway_registry_up == 0 or skillway_table_age_seconds > 900
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not following etcd, so it sees no new workers or releases."
      - alert: SkillwayRegistryFull
        expr: max(skillway_registry_full) == 1
        labels: { severity: critical }
        annotations:
          summary: "The registry takes no writes. For etcd: compact it, defragment it and disarm its alarm. For --state: free its disk."
      - alert: SkillwayConfigRefused
        expr: skillway_config_valid == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its config file, and would not start again. Its log says why."
      - alert: SkillwayCallLogDropping
        expr: increase(skillway_call_log_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is losing call log lines."

  - name: skillway-store
    rules:
      # A full store is not up either, and has its own alert.
      - alert: SkillwayStoreUnavailable
        expr: skillway_store_up == 0 unless skillway_store_full == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach or use the fleet's store, so it refuses calls with a key. See skillway status."
      # A full disk still takes the odd write, and each one clears the gauge for a moment.
      - alert: SkillwayStoreFull
        expr: max(max_over_time(skillway_store_full[1m])) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The store is full or read-only, so calls with a key are refused. See skillway status."
      - alert: SkillwayStoreShareNearlyFull
        expr: max(skillway_store_shares_nearly_full) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A share of the stored keys or large answers is 80% used or more. skillway status says whose."
      - alert: SkillwayHistoryDropping
        expr: increase(skillway_history_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is leaving calls out of the history, because the store is slow or away."

  - name: skillway-skills
    rules:
      - alert: SkillwaySkillsDown
        expr: max(skillway_skills_unwell{state="down"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Skills that are down: {{ $value }}. See skillway status."
      - alert: SkillwaySkillsDegraded
        expr: max(skillway_skills_unwell{state="degraded"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Skills that are degraded: {{ $value }}. See skillway status."
      - alert: SkillwayBreakersOpen
        expr: max(skillway_breakers_open) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Breakers that are open: {{ $value }}. See skillway status."
      # Callers' mistakes and a skill's own errors are not failures.
      - alert: SkillwayCallsFailing
        expr: |
          sum by (skill) (rate(skillway_calls_total{outcome=~"unavailable|timeout|execution_failed|invalid_result|outcome_unknown"}[5m]))
            / sum by (skill) (rate(skillway_calls_total[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.skill }} fail."
      - alert: SkillwayFallingBack
        expr: |
          sum by (skill) (rate(skillway_calls_total{outcome="fallback"}[5m]))
            / sum by (skill) (rate(skillway_calls_total[5m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.skill }} are answered by a fallback."
      # A skill that just keeps its promise has 5% of its calls over it.
      - alert: SkillwayCallsSlow
        expr: |
          sum by (skill, version) (rate(skillway_slow_calls_total[5m]))
            / sum by (skill, version) (rate(skillway_calls_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.skill }} {{ $labels.version }} pass its promised p95."
