rule_files: [gpuco.rules.yml]
tests:
  - interval: 10m
    input_series:
      - {series: 'gpuco_budget_gpu_seconds{account="user", name="ada"}', values: 1000x20}
      - {series: 'gpuco_budget_used_gpu_seconds{account="user", name="ada"}', values: 0+50x20}
    alert_rule_test:
      - {eval_time: 1h, alertname: GpucoBudgetNearlySpent, exp_alerts: []}
      - eval_time: 190m
        alertname: GpucoBudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: info, account: user, name: ada}
            exp_annotations: {summary: "ada has used over 90% of this month's GPU hours"}
  - interval: 1m
    input_series:
      - {series: 'gpuco_user_idle_gpus{instance="a", user="ada"}', values: 1x200}
      - {series: 'gpuco_user_idle_gpus{instance="b", user="bob"}', values: 1x200}
      - {series: 'gpuco_jobs{instance="a", state="queued"}', values: 3x200}
      - {series: 'gpuco_jobs{instance="b", state="queued"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 1h, alertname: GpucoIdleCardsHeld, exp_alerts: []}
      - eval_time: 3h
        alertname: GpucoIdleCardsHeld
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, user: ada}
            exp_annotations: {summary: "ada holds idle cards while jobs wait"}
  - interval: 1m
    input_series:
      - {series: 'gpuco_job_warning{id="7", user="ada", warning="stalled"}', values: 1x60}
      - {series: 'gpuco_job_warning{id="8", user="bob", warning="starved"}', values: 1x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: GpucoJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, id: "7", user: ada, warning: stalled}
            exp_annotations: {summary: "Job 7 of ada has stalled"}
