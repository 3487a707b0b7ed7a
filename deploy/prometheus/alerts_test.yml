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
