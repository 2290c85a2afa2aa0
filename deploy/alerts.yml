groups:
  - name: bpftrace-prof
    rules:
      - record: slurm_job_id_category:bpftrace_prof_cpu_seconds:rate5m
        expr: sum by (slurm_job_id, category) (rate(bpftrace_prof_cpu_seconds_total{slurm_job_id!=""}[5m]))
      - record: slurm_job_id:bpftrace_prof_allocated_cores:sum
        expr: sum by (slurm_job_id) (bpftrace_prof_allocated_cores)

      - alert: JobWaitsInRuntime
        expr: >-
          slurm_job_id_category:bpftrace_prof_cpu_seconds:rate5m{category=~"mpi|omp"}
          / on (slurm_job_id) group_left slurm_job_id:bpftrace_prof_allocated_cores:sum > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.slurm_job_id }} spends {{ $value | humanizePercentage }} of its cores in {{ $labels.category }}"
      - alert: JobIsIdle
        expr: >-
          sum by (slurm_job_id) (slurm_job_id_category:bpftrace_prof_cpu_seconds:rate5m)
          / slurm_job_id:bpftrace_prof_allocated_cores:sum < 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.slurm_job_id }} uses {{ $value | humanizePercentage }} of its cores"

      - alert: AgentIsDown
        expr: up{job="bpftrace-prof"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
      # It has no `for`, since a single loss leaves the 15-minute window before any such delay would end.
      - alert: AgentLosesData
        expr: >-
          increase(bpftrace_prof_agent_lost_events_total[15m]) > 0
          or increase(bpftrace_prof_agent_write_errors_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "The agent on {{ $labels.instance }} lost events or could not write its files in the last 15 minutes"
