//! A process's rank, and the launch that it is a rank of, as its launcher states them.

use std::ffi::OsString;

use bprof_recording::Process;

use crate::proc;

/// The variables in which one kind of launcher describes a rank.
struct Variables {
    rank: &'static str,
    sizes: &'static [&'static str],
    /// Those that name the launch. A world from `MPI_Comm_spawn` has a name of its own.
    launches: &'static [&'static str],
}

/// Slurm's are last, because all the ranks that mpirun starts inside a job step inherit the same ones.
const VARIABLES: [Variables; 7] = [
    Variables {
        rank: "OMPI_COMM_WORLD_RANK",
        sizes: &["OMPI_COMM_WORLD_SIZE"],
        launches: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    Variables { rank: "PMI_RANK", sizes: &["PMI_SIZE"], launches: &[] },
    Variables { rank: "PMI_ID", sizes: &["PMI_SIZE"], launches: &[] },
    Variables {
        rank: "PMIX_RANK",
        sizes: &["SLURM_STEP_NUM_TASKS"],
        launches: &["PMIX_NAMESPACE"],
    },
    Variables { rank: "PALS_RANKID", sizes: &[], launches: &["PALS_APID"] },
    Variables { rank: "FLUX_TASK_RANK", sizes: &["FLUX_JOB_SIZE"], launches: &["FLUX_JOB_ID"] },
    Variables { rank: SLURM_RANK, sizes: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"], launches: &[] },
];

const SLURM_RANK: &str = "SLURM_PROCID";
/// Slurm's step ids above this stand for the batch script, the interactive shell and the like.
const MAX_NORMAL_STEP: u32 = 0xffff_fff0;
/// How the name of a launch by MPICH's Hydra begins.
const HYDRA: &str = "hydra ";
const MAX_LAUNCH_BYTES: usize = 255;
/// How many wrappers may stand between a rank and Hydra's proxy, for the proxy to be found.
const MAX_WRAPPERS: usize = 16;

/// Sets the rank, the world's size and the launch of `process`, whose job must be known.
/// `process.launch` comes in as that of its parent or of its program before.
pub(super) fn identify(process: &mut Process, arguments: &[OsString], environment: &[OsString]) {
    let inherited = std::mem::take(&mut process.launch);
    (process.rank, process.world_size) = (None, None);
    if process.is_launcher {
        process.launch = launch_of_proxy(arguments).unwrap_or_default();
        return;
    }
    let variable = |name: &str| proc::value_in(environment, name);
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    let of_hydra = Some(inherited).filter(|launch| launch.starts_with(HYDRA));
    // Under Hydra, the variables of any other launcher are left from further out.
    let candidates = VARIABLES.iter().filter(|each| of_hydra.is_none() || is_pmi(each));
    let mut found = candidates.filter_map(|each| Some((number(each.rank)?, each)));
    let Some((rank, variables)) = found.next() else { return };
    if variables.rank == SLURM_RANK && rank == 0 && is_outside_steps(process, environment) {
        return;
    }
    let size = variables.sizes.iter().find_map(|size| number(size));
    let of_step = || {
        let is_task = number(SLURM_RANK) == Some(rank) && number("SLURM_STEP_NUM_TASKS") == size;
        let (job, step) = (number("SLURM_JOB_ID")?, number("SLURM_STEP_ID")?);
        is_task.then(|| format!("step {job}.{step}"))
    };
    let stated = || variables.launches.iter().find_map(|name| variable(name)).map(String::from);
    let launch = of_hydra.or_else(stated).or_else(of_step);
    process.launch = launch.filter(|name| name.len() <= MAX_LAUNCH_BYTES).unwrap_or_default();
    (process.rank, process.world_size) = (Some(rank), size);
}

fn is_pmi(variables: &Variables) -> bool {
    variables.rank.starts_with("PMI_")
}

/// Slurm starts the batch script, and the shell of `salloc`, as task 0 of a step that is not one of `srun`.
fn is_outside_steps(process: &Process, environment: &[OsString]) -> bool {
    let variable = |name: &str| proc::value_in(environment, name);
    process.job.as_ref().is_some_and(|job| match job.step.parse::<u32>() {
        Ok(step) => step > MAX_NORMAL_STEP,
        Err(_) => !job.step.is_empty() || variable("SLURM_STEP_NUM_TASKS").is_none(),
    })
}

/// Hydra names the launch in no variable. Its proxies on all nodes are told where mpiexec listens,
/// and the number of the process group, which each `MPI_Comm_spawn` raises.
fn launch_of_proxy(arguments: &[OsString]) -> Option<String> {
    let value = |flag: &str| arguments.iter().skip_while(|word| *word != flag).nth(1)?.to_str();
    let launch = format!("{HYDRA}{} {}", value("--control-port")?, value("--pgid")?);
    Some(launch).filter(|launch| launch.len() <= MAX_LAUNCH_BYTES)
}

/// What a process that is already running has inherited from the nearest launcher above it.
pub(super) fn inherited_launch(parent: u32, environment: &[OsString]) -> Option<String> {
    let mut of_pmi = VARIABLES.iter().filter(|each| is_pmi(each));
    of_pmi.find_map(|each| proc::value_in(environment, each.rank))?;
    let ancestors =
        std::iter::successors(proc::status(parent), |status| proc::status(status.ppid as u32));
    let launcher =
        ancestors.take(MAX_WRAPPERS + 1).find(|status| super::is_launcher(&status.name))?;
    launch_of_proxy(&proc::strings(launcher.pid as u32, "cmdline"))
}
