//! What a process is to its job: a rank, a launcher, or neither.

pub(super) mod name;
mod rank;

use std::ffi::OsString;

use bprof_recording::Process;
use rustc_hash::FxHashMap;

use super::job::Jobs;
use crate::{KnownSecrets, proc, redact_arguments, redact_variable};

/// Names up to the first dot, so that `mpirun.openmpi` and `mpiexec.hydra` count.
const LAUNCHERS: &[&str] = &[
    "aprun",
    "hydra_bstrap_proxy",
    "hydra_pmi_proxy",
    "jsrun",
    "mpiexec",
    "mpirun",
    "mpirun_rsh",
    "orted",
    "orterun",
    "palsd",
    "prte",
    "prted",
    "prterun",
    "prun",
    "slurmstepd",
    "srun",
];

const MAX_ARGUMENTS: usize = 256;
/// Later launches get no principal, whose environment and mappings take room.
const MAX_LAUNCHES: usize = 256;

/// Describes processes. The first one is a principal of the run, and so is each rank that is the
/// lowest of its launch so far. Ranks start in any order, and the lowest of all must be among the principals.
pub(crate) struct Describer {
    redact: bool,
    first: Option<u32>,
    /// For each launch, the lowest rank so far, and the id of the first process that had it.
    lowest_ranks: FxHashMap<String, (u32, u32)>,
    max_launches: usize,
    jobs: Jobs,
}

impl Describer {
    pub(crate) fn new(redact: bool) -> Self {
        Self {
            redact,
            first: None,
            lowest_ranks: FxHashMap::default(),
            max_launches: MAX_LAUNCHES,
            jobs: Jobs::default(),
        }
    }

    /// One for which no process is a principal.
    pub(crate) fn for_identity() -> Self {
        Self::new(false).without_principals()
    }

    pub(crate) fn without_principals(self) -> Self {
        Self { first: Some(u32::MAX), max_launches: 0, ..self }
    }

    /// Fills in what `/proc` says about `process`.
    pub(crate) fn describe_running(&mut self, process: &mut Process) {
        let status = proc::status(process.pid);
        (process.parent_pid, process.uid) =
            status.as_ref().map_or((0, None), |status| (status.ppid as u32, Some(status.euid)));
        let reader = proc::live_threads(process.pid).first().copied().unwrap_or(process.pid);
        let name = status.map_or("[unknown]".into(), |status| status.name);
        let mut executed = name::of_executed_file(reader);
        let mut strings = ["cmdline", "environ"].map(|entry| proc::strings(reader, entry));
        // If the user has changed meanwhile, these may be the next user's.
        if proc::status(process.pid).is_some_and(|status| Some(status.euid) != process.uid) {
            (executed, strings) = Default::default();
        }
        process.launch =
            rank::inherited_launch(process.parent_pid, &strings[1]).unwrap_or_default();
        self.describe(process, &executed.unwrap_or(name), &strings[0], &strings[1]);
    }

    /// Makes the record with id `new` a principal wherever the one with id `old` was.
    pub(crate) fn replace_principal(&mut self, old: u32, new: u32) {
        for principal in
            self.first.iter_mut().chain(self.lowest_ranks.values_mut().map(|(_, id)| id))
        {
            if *principal == old {
                *principal = new;
            }
        }
    }

    fn is_lowest_rank(&mut self, process: &Process) -> bool {
        let has_room = self.lowest_ranks.len() < self.max_launches
            || self.lowest_ranks.contains_key(&process.launch);
        let Some(own) = process.rank.filter(|_| has_room).map(|rank| (rank, process.id)) else {
            return false;
        };
        let lowest = self.lowest_ranks.entry(process.launch.clone()).or_insert(own);
        if own.0 < lowest.0 {
            *lowest = own;
        }
        *lowest == own
    }

    /// Finds the job and the user's name of `process` again.
    pub(crate) fn place(&mut self, process: &mut Process) {
        self.jobs.identify(process, &proc::strings(process.pid, "environ"));
    }

    /// Fills in what the command line and environment say about `process`.
    pub(crate) fn describe(
        &mut self,
        process: &mut Process,
        task_name: &str,
        arguments: &[OsString],
        environment: &[OsString],
    ) {
        identify(process, task_name, arguments);
        self.jobs.identify(process, environment);
        rank::identify(process, arguments, environment);
        let is_lowest = self.is_lowest_rank(process);
        process.is_principal = *self.first.get_or_insert(process.id) == process.id || is_lowest;
        let entries = environment.iter().map(|entry| entry.to_string_lossy());
        let kept = entries.filter(|entry| process.is_principal || is_runtime_variable(entry));
        let hidden = kept.map(|entry| match entry.split_once('=').filter(|_| self.redact) {
            Some((name, value)) => format!("{name}={}", redact_variable(name, value)),
            None => entry.into_owned(),
        });
        process.environment = hidden.collect();
        if self.redact {
            process.name = redact_variable("", &process.name);
            process.arguments = redact_arguments(&process.arguments);
            KnownSecrets::of_entries(environment).hide_in_process(process);
        }
    }
}

/// Whether `NAME=value` bears on a process's threads or devices, and so is recorded for each process.
pub(super) fn is_runtime_variable(entry: &str) -> bool {
    let name = entry.split('=').next().unwrap_or_default();
    name.ends_with("_VISIBLE_DEVICES")
        || ["OMP_", "GOMP_", "KMP_"].iter().any(|start| name.starts_with(start))
}

fn identify(process: &mut Process, task_name: &str, arguments: &[OsString]) {
    process.name = name::of_program(task_name, arguments);
    process.arguments = arguments
        .iter()
        .take(MAX_ARGUMENTS)
        .map(|text| text.to_string_lossy().into_owned())
        .collect();
    process.is_launcher = is_launcher(&process.name);
}

fn is_launcher(name: &str) -> bool {
    LAUNCHERS.contains(&name.split('.').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(task_name: &str, program: &str, environment: &[&str]) -> Process {
        let mut process = Process::default();
        let environment: Vec<OsString> = environment.iter().map(Into::into).collect();
        Describer::for_identity().describe(
            &mut process,
            task_name,
            &[program.into()],
            &environment,
        );
        process
    }

    #[test]
    fn the_mpi_launchers_rank_beats_slurms() {
        let process = described("app", "./app", &["SLURM_PROCID=0", "PMI_RANK=3", "PMI_SIZE=8"]);
        assert_eq!((process.rank, process.world_size), (Some(3), Some(8)));
        let process = described("app", "./app", &["SLURM_NTASKS=4", "SLURM_PROCID=2"]);
        assert_eq!((process.rank, process.world_size), (Some(2), Some(4)));
        assert_eq!(described("app", "./app", &["PMI_RANK=three"]).rank, None);
    }

    #[test]
    fn only_a_task_of_srun_has_slurms_rank() {
        let in_job = |more: &[&str]| {
            let common = ["SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=4"];
            let process = described("sh", "sh", &[&common, more].concat());
            (process.rank, process.launch)
        };
        assert_eq!(in_job(&[]), (None, "".into()));
        assert_eq!(in_job(&["SLURM_STEP_ID=4294967290", "SLURM_STEP_NUM_TASKS=1"]).0, None);
        let task = in_job(&["SLURM_STEP_ID=2", "SLURM_STEP_NUM_TASKS=4"]);
        assert_eq!(task, (Some(0), "step 7.2".into()));
        let of_mpirun = in_job(&["OMPI_COMM_WORLD_RANK=0", "PMIX_NAMESPACE=99"]);
        assert_eq!(of_mpirun, (Some(0), "99".into()));
    }

    #[test]
    fn a_launcher_has_no_rank_and_keeps_its_long_name() {
        let proxy =
            described("hydra_bstrap_pr", "/opt/bin/hydra_bstrap_proxy", &["SLURM_PROCID=0"]);
        assert_eq!(
            (proxy.name.as_str(), proxy.is_launcher, proxy.rank),
            ("hydra_bstrap_proxy", true, None)
        );
        assert!(!described("mpirunner", "mpirunner", &[]).is_launcher);
    }
}
