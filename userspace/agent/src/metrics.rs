//! The accounts in Prometheus's text format.

use bprof_analysis::Category;
use nix::time::ClockId;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TextEncoder};

use crate::accounts::Accounts;

const JOB: &str = "slurm_job_id";
/// A recorded counter, its metric, the factor to its base unit, and what it is.
const GPU_COUNTERS: [(&str, &str, f64, &str); 5] = [
    ("gpu_busy", "gpu_busy_ratio", 0.01, "The share of the time that a GPU was busy."),
    (
        "gpu_memory_busy",
        "gpu_memory_busy_ratio",
        0.01,
        "The share of the time that a GPU's memory was busy.",
    ),
    ("gpu_memory", "gpu_memory_bytes", 1.0, "A GPU's memory in use."),
    ("gpu_power", "gpu_power_watts", 1.0, "A GPU's power."),
    ("gpu_temperature", "gpu_temperature_celsius", 1.0, "A GPU's temperature."),
];

/// The families of series that make up one text.
struct Families(Registry);

impl Families {
    fn new() -> Result<Self> {
        Registry::new_custom(Some("bpftrace_prof".into()), None).map(Self)
    }

    fn counter(&self, name: &str, labels: &[&str], help: &str) -> Result<CounterVec> {
        let family = CounterVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone())).map(|()| family)
    }

    fn gauge(&self, name: &str, labels: &[&str], help: &str) -> Result<GaugeVec> {
        let family = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone())).map(|()| family)
    }

    fn text(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.0.gather())
    }
}

/// The series of jobs and GPUs. They are made anew from the accounts, so a series ends when its job does.
pub(crate) fn of_jobs(accounts: &Accounts) -> Result<String> {
    let families = Families::new()?;
    let seconds = families.counter(
        "cpu_seconds_total",
        &[JOB, "category"],
        "CPU time, estimated from samples. The id is empty outside jobs.",
    )?;
    let cores =
        families.gauge("allocated_cores", &[JOB], "The CPUs that a job has on this node.")?;
    let owners =
        families.gauge("job_info", &[JOB, "user", "account"], "A job's user and account.")?;
    let libraries = families.gauge(
        "library_info",
        &[JOB, "category", "library"],
        "An MPI, OpenMP, GPU or math library that a job uses.",
    )?;
    for (id, account) in &accounts.jobs {
        for category in Category::ALL {
            seconds
                .with_label_values(&[id, &category.title().to_lowercase()])
                .inc_by(account.shares.seconds(category));
        }
        if account.cpus > 0 {
            cores.with_label_values(&[id]).set(account.cpus.into());
        }
        if let Some(user) = &account.row.user {
            owners
                .with_label_values(&[id, user, &account.row.account.clone().unwrap_or_default()])
                .set(1.0);
        }
        for (category, name) in &account.libraries {
            libraries
                .with_label_values(&[id.as_str(), &category.title().to_lowercase(), name])
                .set(1.0);
        }
    }
    for (recorded, name, factor, help) in GPU_COUNTERS {
        let family = families.gauge(name, &["device"], help)?;
        for ((_, device), value) in
            accounts.devices.iter().filter(|((counter, _), _)| counter == recorded)
        {
            family.with_label_values(&[device]).set(value * factor);
        }
    }
    families.text()
}

/// The agent's own series, some of which change between two requests.
pub(crate) fn of_agent(accounts: &Accounts, refused: u64) -> Result<String> {
    let families = Families::new()?;
    let own_s = ClockId::CLOCK_PROCESS_CPUTIME_ID
        .now()
        .map_or(0.0, |time| std::time::Duration::from(time).as_secs_f64());
    for (name, value, help) in [
        ("agent_cpu_seconds_total", own_s, "The CPU time of the agent's own threads."),
        (
            "agent_bpf_seconds_total",
            accounts.bpf_s,
            "The time that its BPF program took for samples.",
        ),
        ("agent_samples_total", accounts.samples as f64, "The samples that it took."),
        (
            "agent_incomplete_stacks_total",
            accounts.incomplete_stacks as f64,
            "The samples whose stack stops short.",
        ),
        ("agent_lost_events_total", accounts.lost_events as f64, "The events that it lost."),
        (
            "agent_write_errors_total",
            accounts.write_errors as f64,
            "The times that it could not write a file.",
        ),
        (
            "agent_refused_requests_total",
            refused as f64,
            "The requests and connections that it refused.",
        ),
    ] {
        families.counter(name, &[], help)?.with_label_values(&[""; 0]).inc_by(value);
    }
    let resident = procfs::process::Process::myself()
        .and_then(|us| us.statm())
        .map_or(0, |memory| memory.resident * procfs::page_size());
    for (name, value, help) in [
        ("agent_resident_bytes", resident, "The agent's resident memory."),
        ("agent_recordings_bytes", accounts.recorded_bytes, "The size of this node's recordings."),
    ] {
        families.gauge(name, &[], help)?.with_label_values(&[""; 0]).set(value as f64);
    }
    families.text()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bprof_analysis::{Filter, Run};
    use bprof_recording::{Chunk, Header, Job, Process, Progress, Reading, Series, Thread};

    use super::*;

    /// The records are made up, since a test machine has no GPU and no 2,000 jobs.
    #[test]
    fn gpu_counters_are_in_base_units_and_jobs_are_bounded() {
        let job = |id: u32| Some(Job { id: id.to_string(), cpus: 4, ..Job::default() });
        let chunk = Chunk {
            header: Some(Header::default()),
            progress: Some(Progress { time_ns: 5_000_000_000, ..Progress::default() }),
            processes: (0..2000)
                .map(|id| Process { id, job: job(id), ..Process::default() })
                .collect(),
            threads: (0..2000).map(|id| Thread { id, process: id, ..Thread::default() }).collect(),
            series: vec![Series {
                name: "gpu_busy".into(),
                unit: "%".into(),
                device: "card0".into(),
                ..Series::default()
            }],
            readings: vec![Reading { series: 0, time_ns: 1, value: 75.0 }],
            ..Chunk::default()
        };
        let mut accounts = Accounts::default();
        accounts
            .add(&Run::of_chunk(chunk.into(), Filter::default()).unwrap(), 0, Duration::ZERO)
            .unwrap();
        let text = of_jobs(&accounts).unwrap();
        assert!(text.contains("bpftrace_prof_gpu_busy_ratio{device=\"card0\"} 0.75\n"));
        assert_eq!(text.matches("category=\"mpi\"").count(), 1025);
        assert!(text.contains("slurm_job_id=\"other\""));
    }
}
