# Made-up series for `promtool test rules`. Job 1 spins in MPI, job 2 is idle, and job 3 is healthy.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'bpftrace_prof_allocated_cores{slurm_job_id="1"}', values: 4x60}
      - {series: 'bpftrace_prof_allocated_cores{slurm_job_id="2"}', values: 4x60}
      - {series: 'bpftrace_prof_allocated_cores{slurm_job_id="3"}', values: 4x60}
      - {series: 'bpftrace_prof_cpu_seconds_total{slurm_job_id="1",category="mpi"}', values: 0+180x60}
      - {series: 'bpftrace_prof_cpu_seconds_total{slurm_job_id="2",category="binary"}', values: 0+24x60}
      - {series: 'bpftrace_prof_cpu_seconds_total{slurm_job_id="3",category="binary"}', values: 0+220x60}
      - {series: 'bpftrace_prof_cpu_seconds_total{slurm_job_id="3",category="mpi"}', values: 0+20x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: JobWaitsInRuntime
        exp_alerts:
          - exp_labels: {slurm_job_id: "1", category: mpi, severity: warning}
            exp_annotations: {summary: Job 1 spends 75% of its cores in mpi}
      - eval_time: 45m
        alertname: JobIsIdle
        exp_alerts:
          - exp_labels: {slurm_job_id: "2", severity: warning}
            exp_annotations: {summary: Job 2 uses 10% of its cores}
  # The agent on n1 loses events once, at 11 minutes, and that on n2 fails to write once. That on n3 lost events long ago.
  - interval: 1m
    input_series:
      - {series: 'bpftrace_prof_agent_lost_events_total{instance="n1"}', values: 0x10 5000x50}
      - {series: 'bpftrace_prof_agent_write_errors_total{instance="n2"}', values: 0x10 1x50}
      - {series: 'bpftrace_prof_agent_lost_events_total{instance="n3"}', values: 70x60}
    alert_rule_test:
      - eval_time: 12m
        alertname: AgentLosesData
        exp_alerts:
          - exp_labels: {instance: n1, severity: info}
            exp_annotations: {summary: The agent on n1 lost events or could not write its files in the last 15 minutes}
          - exp_labels: {instance: n2, severity: info}
            exp_annotations: {summary: The agent on n2 lost events or could not write its files in the last 15 minutes}
      - eval_time: 30m
        alertname: AgentLosesData
        exp_alerts: []
