//! What tracing adds to each of the commonest MPI and OpenMP calls, beside the baseline.
//!
//! A runtime takes other paths when it has one rank or thread, and leaves by other exits, so
//! each call is measured with one and with two.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use bprof_harness::{Mpi, NO_FILES, Profile, build, command, number, run, text};

use super::{baseline, median, report};

const ROUNDS: usize = 5;

/// A line that a workload prints.
struct Timed {
    name: String,
    ns: f64,
    made: f64,
}

/// Fails unless the recording has the calls that the workload made. A call that was missed costs nothing.
type CountCheck<'a> = &'a dyn Fn(&Profile, &[Timed]) -> Result<()>;

pub fn mpi(profiler: &Path) -> Result<()> {
    let check = |profile: &Profile, calls: &[Timed]| {
        let view = profile.view("mpi --rank 0");
        for Timed { name, made, .. } in calls {
            let counted = view.sum("count", |row| row["call"] == **name);
            ensure!(counted == *made, "{counted} of {made} calls of {name} were counted");
        }
        Ok(())
    };
    for (mpi, name) in [(Mpi::Open, "Open MPI"), (Mpi::Mpich, "MPICH")] {
        let program = mpi.build("mpi_costs", "mpicc -O2 mpi_costs.c");
        for (ranks, size) in [(1, "1 rank"), (2, "2 ranks")] {
            let job = mpi.command(ranks, &[&program]);
            compare(profiler, &format!("{name}, {size}"), "mpi", &job, &check)?;
        }
    }
    Ok(())
}

pub fn openmp(profiler: &Path) -> Result<()> {
    // gcc's call does not say what kind of barrier it is.
    for (compiler, name, barrier) in [
        ("gcc", "libgomp", "ompt_sync_region_barrier_implementation"),
        ("clang-19", "libomp", "ompt_sync_region_barrier_explicit"),
    ] {
        let program = build("openmp_costs", &format!("{compiler} -O2 -fopenmp openmp_costs.c"));
        for (threads, size) in [(1, "1 thread"), (2, "2 threads")] {
            let check = |profile: &Profile, calls: &[Timed]| {
                let [regions, barriers] = calls else { bail!("the workload prints two lines") };
                let (tree, threads) = (profile.view("tree"), f64::from(threads));
                // Each of the two bodies may be missed on its first run, which is not timed.
                for (label, made, untimed) in [
                    ("ompt_parallel", regions.made, 0.0),
                    ("ompt_implicit_task", threads * regions.made, threads * 2.0),
                    (barrier, threads * barriers.made, 0.0),
                ] {
                    let counted = tree.sum("count", |row| text(row, "name").starts_with(label));
                    ensure!(
                        (made - untimed..=made).contains(&counted),
                        "{counted} of {made} times {label} were counted"
                    );
                }
                Ok(())
            };
            let job = [program.clone(), threads.to_string()];
            compare(profiler, &format!("{name}, {size}"), "openmp", &job, &check)?;
        }
    }
    Ok(())
}

/// Runs `job` alone, under `profiler` and under the baseline in turn, and reports each of its calls.
fn compare(
    profiler: &Path,
    runtime: &str,
    probes: &str,
    job: &[String],
    check: CountCheck<'_>,
) -> Result<()> {
    let traced = |binary: &Path| {
        let profile = Profile::new(binary);
        let flags = format!("--overhead off --probes {probes} {NO_FILES}");
        let calls = parse(&profile.launch(&flags, job).stdout)?;
        let lost = number(&profile.summary(), "lost_events");
        ensure!(lost == 0.0, "{} lost {lost} events on {runtime}", binary.display());
        match check(&profile, &calls) {
            Ok(()) => Ok(calls),
            Err(error) => bail!("under {} on {runtime}, {error}", binary.display()),
        }
    };
    let (mut alone, mut ours, mut earlier) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        alone.push(parse(&run(&mut command(job)).succeeded().stdout)?);
        ours.push(traced(profiler)?);
        earlier.push(traced(&baseline::binary())?);
    }
    for (index, call) in alone[0].iter().enumerate() {
        let micros = |runs: &[Vec<Timed>], less: f64| -> Vec<f64> {
            runs.iter().map(|run| run[index].ns / 1e3 - less).collect()
        };
        let alone = median(micros(&alone, 0.0));
        let (ours, earlier) = (micros(&ours, alone), micros(&earlier, alone));
        // The machine's speed drifts less within a round than between rounds.
        let ratio = median(ours.iter().zip(&earlier).map(|(ours, theirs)| ours / theirs).collect());
        report(
            &format!("Added to {}, {runtime}", call.name),
            &format!("{:.2} µs", median(ours)),
            (ratio <= 1.5, "1.5×"),
            &format!(
                "{}: {:.2} µs, ours {ratio:.2}× that; the call alone: {alone:.2} µs",
                baseline::COMMIT,
                median(earlier)
            ),
        );
    }
    Ok(())
}

fn parse(printed: &str) -> Result<Vec<Timed>> {
    ensure!(!printed.is_empty(), "the workload printed nothing");
    let timed = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [name, ns, made] => Ok(Timed { name: name.into(), ns: ns.parse()?, made: made.parse()? }),
        _ => bail!("the workload printed {line:?}"),
    };
    printed.lines().map(timed).collect()
}
