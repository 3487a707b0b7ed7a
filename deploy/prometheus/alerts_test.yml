# promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: routers in trouble, beside one that is well
    interval: 1m
    input_series:
      - { series: 'up{job="skillway",instance="a"}', values: 0x20 }
      - { series: 'up{job="skillway",instance="well"}', values: 1x20 }
      - { series: 'up{job="other",instance="z"}', values: 0x20 }
      - { series: 'skillway_registry_up{instance="b"}', values: 0x20 }
      - { series: 'skillway_registry_up{instance="well"}', values: 1x20 }
      - { series: 'skillway_table_age_seconds{instance="c"}', values: 1000+60x20 }
      - { series: 'skillway_table_age_seconds{instance="well"}', values: 360x20 }
      - { series: 'skillway_config_valid{instance="b"}', values: 0x20 }
      - { series: 'skillway_config_valid{instance="well"}', values: 1x20 }
      - { series: 'skillway_call_log_dropped_total{instance="b"}', values: 0+5x20 }
      - { series: 'skillway_call_log_dropped_total{instance="well"}', values: 7x20 }
    alert_rule_test:
      - { alertname: SkillwayRouterDown, eval_time: 1m }
      - alertname: SkillwayRouterDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: skillway, instance: a }
            exp_annotations: { summary: a cannot be scraped. }
      - alertname: SkillwayRegistryLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: "b is not following etcd, so it sees no new workers or releases." }
          - exp_labels: { severity: critical, instance: c }
            exp_annotations: { summary: "c is not following etcd, so it sees no new workers or releases." }
      - alertname: SkillwayConfigRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: "b refused its config file, and would not start again. Its log says why." }
      - alertname: SkillwayCallLogDropping
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: b is losing call log lines. }

  - name: routers that have trouble with the store, beside one that had it briefly
    interval: 1m
    input_series:
      - { series: 'skillway_store_up{instance="a"}', values: 0x20 }
      - { series: 'skillway_store_full{instance="a"}', values: 0x20 }
      - { series: 'skillway_store_up{instance="brief"}', values: 1 1 0 0 1x16 }
      - { series: 'skillway_store_full{instance="brief"}', values: 0x20 }
      - { series: 'skillway_history_dropped_total{instance="a"}', values: 0+5x20 }
      - { series: 'skillway_history_dropped_total{instance="brief"}', values: 0 0 7x18 }
      - { series: 'skillway_registry_full{instance="a"}', values: 0x20 }
      - { series: 'skillway_store_shares_nearly_full{instance="a"}', values: 0x20 }
    alert_rule_test:
      - alertname: SkillwayStoreUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "a cannot reach or use the fleet's store, so it refuses calls with a key. See skillway status."
      - alertname: SkillwayHistoryDropping
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a is leaving calls out of the history, because the store is slow or away." }
      - { alertname: SkillwayStoreFull, eval_time: 15m }
      - { alertname: SkillwayRegistryFull, eval_time: 15m }
      - { alertname: SkillwayStoreShareNearlyFull, eval_time: 15m }

  - name: a lack of room raises one alert for the fleet, and is not called an outage
    interval: 1m
    input_series:
      - { series: 'skillway_store_up{instance="a"}', values: 0x20 }
      - { series: 'skillway_store_full{instance="a"}', values: 1x20 }
      - { series: 'skillway_store_full{instance="b"}', values: 1x20 }
      - { series: 'skillway_registry_full{instance="a"}', values: 1x20 }
      - { series: 'skillway_registry_full{instance="b"}', values: 1x20 }
      - { series: 'skillway_store_shares_nearly_full{instance="a"}', values: 1x20 }
      - { series: 'skillway_store_shares_nearly_full{instance="b"}', values: 1x20 }
    alert_rule_test:
      - { alertname: SkillwayStoreUnavailable, eval_time: 3m }
      - alertname: SkillwayStoreFull
        eval_time: 3m
        exp_alerts: &store-full
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "The store is full or read-only, so calls with a key are refused. See skillway status."
      - alertname: SkillwayRegistryFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "The registry takes no writes. For etcd: compact it, defragment it and disarm its alarm. For --state: free its disk."
      - { alertname: SkillwayStoreShareNearlyFull, eval_time: 1m }
      - alertname: SkillwayStoreShareNearlyFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A share of the stored keys or large answers is 80% used or more. skillway status says whose."

  - name: a full store that takes the odd write
    interval: 30s
    input_series:
      - { series: 'skillway_store_full{instance="a"}', values: 1 1 0 1 1 1 0 1 0 }
    alert_rule_test:
      - { alertname: SkillwayStoreFull, eval_time: 3m, exp_alerts: *store-full }

  - name: a store that is read-only for a moment, as in a failover
    interval: 30s
    input_series:
      - { series: 'skillway_store_full{instance="a"}', values: 0 0 1 0x10 }
    alert_rule_test:
      - { alertname: SkillwayStoreFull, eval_time: 1m }
      - { alertname: SkillwayStoreFull, eval_time: 3m }

  - name: two routers that see the same trouble raise one alert
    interval: 1m
    input_series:
      - { series: 'skillway_skills_unwell{instance="a",state="down"}', values: 2x20 }
      - { series: 'skillway_skills_unwell{instance="b",state="down"}', values: 2x20 }
      - { series: 'skillway_skills_unwell{instance="a",state="degraded"}', values: 1x20 }
      - { series: 'skillway_skills_unwell{instance="a",state="warning"}', values: 9x20 }
      - { series: 'skillway_breakers_open{instance="a"}', values: 3x20 }
    alert_rule_test:
      - alertname: SkillwaySkillsDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Skills that are down: 2. See skillway status." }
      - { alertname: SkillwaySkillsDegraded, eval_time: 10m }
      - alertname: SkillwaySkillsDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Skills that are degraded: 1. See skillway status." }
      - alertname: SkillwayBreakersOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Breakers that are open: 3. See skillway status." }

  - name: a failing skill, a misused one and an idle one
    interval: 1m
    input_series:
      - { series: 'skillway_calls_total{skill="bad",version="1.0.0",outcome="healthy"}', values: 0+50x20 }
      - { series: 'skillway_calls_total{skill="bad",version="1.0.0",outcome="fallback"}', values: 0+40x20 }
      - { series: 'skillway_calls_total{skill="bad",version="1.0.0",outcome="timeout"}', values: 0+10x20 }
      - { series: 'skillway_slow_calls_total{skill="bad",version="1.0.0"}', values: 0+25x20 }
      - { series: 'skillway_calls_total{skill="misused",version="1.0.0",outcome="invalid_parameters"}', values: 0+50x20 }
      - { series: 'skillway_calls_total{skill="misused",version="1.0.0",outcome="skill_error"}', values: 0+50x20 }
      - { series: 'skillway_slow_calls_total{skill="misused",version="1.0.0"}', values: 0+5x20 }
      - { series: 'skillway_calls_total{skill="idle",version="1.0.0",outcome="timeout"}', values: 9x20 }
    alert_rule_test:
      - alertname: SkillwayCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, skill: bad }
            exp_annotations: { summary: 10% of calls to bad fail. }
      - alertname: SkillwayFallingBack
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, skill: bad }
            exp_annotations: { summary: 40% of calls to bad are answered by a fallback. }
      - alertname: SkillwayCallsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, skill: bad, version: 1.0.0 }
            exp_annotations: { summary: 25% of calls to bad 1.0.0 pass its promised p95. }
