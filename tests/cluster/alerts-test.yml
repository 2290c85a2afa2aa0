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
