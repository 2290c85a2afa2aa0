//! The probe sets that the flags ask for, and `bpftrace-prof probes`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use bprof_capture::{Invoker, ProbeSet, Program};
use bprof_output::printable;

use crate::args::{Listing, Pids, Probes};
use crate::settings::{Key, Settings};

/// The sets in the order given. Where two ask for one function, the first has it.
pub fn sets(args: &Probes, settings: &Settings, invoker: &Invoker) -> Result<Vec<ProbeSet>> {
    let switches = [("mpi", Key::USE_MPIP), ("openmp", Key::USE_OMPT), ("gpu", Key::USE_ROCTRACER)];
    let is_on =
        |name: &&str| switches.iter().all(|&(set, key)| set != *name || settings.is_on(key));
    let given = args.sets.iter().flat_map(|list| list.split(','));
    let configured = settings
        .text(Key::PROBES)
        .split([',', ';', ' ', '\t'])
        .filter(is_on)
        .filter(|_| args.sets.is_empty());
    let mut names = Vec::new();
    for name in given.chain(configured).map(str::trim) {
        names.extend((!["", "none"].contains(&name) && !names.contains(&name)).then_some(name));
    }
    let mut sets = load(names, invoker)?;
    sets.extend(args.functions.iter().map(|argument| ProbeSet::of_function(argument)));
    Ok(sets)
}

fn load<'a>(names: impl IntoIterator<Item = &'a str>, invoker: &Invoker) -> Result<Vec<ProbeSet>> {
    let sets = names.into_iter().map(|name| ProbeSet::load(name, invoker));
    Ok(sets.collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn run(args: &Listing) -> Result<()> {
    let (invoker, pids) = (Invoker::detect(), Pids::all(&args.pids));
    let sets = sets(&args.probes, &Settings::load(&args.configuration, &invoker)?, &invoker)?;
    let mut output = BufWriter::new(io::stdout().lock());
    if pids.is_empty() && args.programs.is_empty() {
        let built_in = load(ProbeSet::built_in(), &invoker)?;
        let own = sets.iter().filter(|set| ProbeSet::built_in().all(|name| name != set.name()));
        for set in built_in.iter().chain(own) {
            writeln!(output, "{}", printable(&format!("{:<8}  {}", set.name(), set.describe())))?;
        }
        writeln!(
            output,
            "\nGive -p PID, or a program and its libraries, to see which functions match."
        )?;
        return Ok(output.flush()?);
    }
    let listed = match pids.as_slice() {
        [] => invoker
            .access(|| Ok(bprof_capture::list_probes(&sets, &Program::Files(&args.programs))))??,
        pids => bprof_capture::list_probes(&sets, &Program::Running(pids))?,
    };
    for group in listed.chunk_by(|a, b| (&a.set, &a.module) == (&b.set, &b.module)) {
        writeln!(
            output,
            "{}",
            printable(&format!("{} in {}: {}", group[0].set, group[0].module, group.len()))
        )?;
        for entry in group {
            writeln!(output, "  {:<40}  {}", printable(&entry.function), entry.method)?;
        }
    }
    if listed.is_empty() {
        writeln!(output, "No function matches.")?;
    }
    Ok(output.flush()?)
}
