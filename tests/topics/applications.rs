//! Debian's HPC Challenge and Quantum ESPRESSO, recorded with default settings, against their own timers.
//!
//! Both programs are stripped, so each test first finds out which function a timer is about.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use bprof_harness::{Mpi, NO_FILES, Profile, alone, frame_names, number, repository, run};

use crate::profile;

/// The most by which a timer and the samples may differ, as a share of the rank's time.
const TOLERANCE: f64 = 0.05;

/// The elapsed time of rank 0's main thread, on and off its CPU, which is what both programs time.
struct Elapsed(Vec<(Vec<String>, f64)>);

impl Elapsed {
    fn of(profile: &Profile) -> Self {
        let stacks = [("stacks", "exclusive_s"), ("waits", "time_s")].map(|(view, key)| {
            let rows = profile.view(&format!("{view} --rank 0 --thread 0")).rows.into_iter();
            rows.map(move |row| {
                (frame_names(&row).into_iter().map(String::from).collect(), number(&row, key))
            })
        });
        Self(stacks.into_iter().flatten().collect())
    }

    fn under(&self, functions: &BTreeSet<&String>) -> f64 {
        let within =
            self.0.iter().filter(|(chain, _)| chain.iter().any(|it| functions.contains(it)));
        within.map(|(_, seconds)| seconds).sum()
    }

    /// Each section has a name, and its seconds by its timer and by the recording.
    #[track_caller]
    fn assert_agreement(&self, sections: &[(&str, f64, f64)]) {
        let total_s: f64 = self.0.iter().map(|(_, seconds)| seconds).sum();
        let shares: Vec<_> = (sections.iter())
            .map(|&(name, timed, recorded)| (name, timed / total_s, recorded / total_s))
            .collect();
        println!("{shares:.3?}");
        assert!(shares.iter().any(|&(_, timed, _)| timed > 2.0 * TOLERANCE), "{shares:?}");
        for (_, timed, recorded) in &shares {
            assert!(*recorded > 0.0 && (timed - recorded).abs() <= TOLERANCE, "{shares:?}");
        }
    }
}

#[test]
fn hpcc_agrees_with_its_own_timers() {
    alone();
    let profile = profile();
    let example = fs::read_to_string("/usr/share/doc/hpcc/examples/_hpccinf.txt").unwrap();
    let lines = example.lines().map(|line| match line.split_whitespace().nth(1) {
        Some("Ns") => "2000 Ns\n".into(),
        Some("Ps") => "1 Ps\n".into(),
        _ => format!("{line}\n"),
    });
    fs::write(profile.scratch().join("hpccinf.txt"), lines.collect::<String>()).unwrap();
    profile.launch(NO_FILES, &Mpi::Open.command(2, &["hpcc"]));
    let output = fs::read_to_string(profile.scratch().join("hpccoutf.txt")).unwrap();
    let timer = |name: &str| -> f64 {
        output
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
            .unwrap()
    };

    let elapsed = Elapsed::of(&profile);
    // The program's function that is `depth` calls below `main` on the way to `callee`.
    let on_way_to = |callee: &str, depth: usize| {
        let chains = elapsed.0.iter().map(|(chain, _)| chain);
        let chains = chains.filter(|chain| chain.iter().any(|name| name.ends_with(callee)));
        let own = chains.map(|chain| chain.iter().filter(|name| name.starts_with("hpcc+")));
        // The first two are `_start` and `main`.
        own.filter_map(|mut chain| chain.nth(1 + depth)).collect::<BTreeSet<_>>()
    };
    // Only HPL_pdgesv solves.
    let solver = on_way_to("dtrsm_", 3);
    // Each RandomAccess driver calls a function that updates the table, and perhaps one that makes a trial
    // run. Both poll. The linker has put the first just before its driver, and the second after it.
    let pollers = on_way_to("MPI_Testany", 2);
    let drivers = on_way_to("MPI_Testany", 1);
    let before = |driver| pollers.range::<&String, _>(..driver).next_back().copied();
    let updaters: BTreeSet<_> = drivers.into_iter().filter_map(before).collect();
    assert_eq!(updaters.len(), 2, "{pollers:?}");
    let updates = timer("MPIRandomAccess_time") + timer("MPIRandomAccess_LCG_time");
    elapsed.assert_agreement(&[
        ("HPL", timer("HPL_time"), elapsed.under(&solver)),
        ("MPIRandomAccess", updates, elapsed.under(&updaters)),
    ]);
}

/// The constants of `pw.x` that the function `name` passes as a first argument near its start.
/// Each routine that has a timer begins by passing the timer's name.
fn first_arguments<'a>(program: &'a [u8], name: &str) -> Vec<&'a [u8]> {
    let address = |text: &str| usize::from_str_radix(text, 16).ok();
    let Some(start) = name.strip_prefix("pw.x+0x").and_then(address) else { return Vec::new() };
    let range = [format!("--start-address={start}"), format!("--stop-address={}", start + 2000)];
    let listing = run(Command::new("objdump").args(["-d", "/usr/bin/pw.x"]).args(range)).stdout;
    let loads = listing.lines().filter_map(|line| line.split_once("(%rip),%rdi"));
    loads.filter_map(|(_, rest)| program.get(address(rest.split_whitespace().nth(1)?)?..)).collect()
}

#[test]
fn quantum_espresso_agrees_with_its_own_timers() {
    alone();
    let (profile, input) = (profile(), repository().join("tests/workloads/silicon.in"));
    let command = Mpi::Open.command(2, &["pw.x", "-in", input.to_str().unwrap()]);
    let output = profile.launch(NO_FILES, &command).stdout;
    // A timer's line is `NAME : 1.00s CPU 1.10s WALL`. Its CPU time leaves out that in the kernel.
    let timer = |name: &str| -> f64 {
        let lines = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let mut lines = lines.filter(|words| words.starts_with(&[name, ":"]));
        lines.next().unwrap()[4].trim_end_matches('s').parse().unwrap()
    };

    let (elapsed, program) = (Elapsed::of(&profile), fs::read("/usr/bin/pw.x").unwrap());
    let functions: BTreeSet<_> = elapsed.0.iter().flat_map(|(chain, _)| chain).collect();
    let routines: Vec<_> = (functions.into_iter())
        .map(|name| (name, elapsed.under(&[name].into())))
        .filter(|&(_, seconds)| seconds > timer("PWSCF") / 50.0)
        .map(|(name, seconds)| (first_arguments(&program, name), seconds))
        .collect();
    let sections = ["electrons", "c_bands", "sum_band", "cegterg", "vloc_psi"].map(|name| {
        let is_it = |texts: &[&[u8]]| texts.iter().any(|text| text.starts_with(name.as_bytes()));
        let times = routines.iter().filter(|(texts, _)| is_it(texts)).map(|(_, seconds)| *seconds);
        (name, timer(name), times.fold(0.0, f64::max))
    });
    elapsed.assert_agreement(&sections);
}
