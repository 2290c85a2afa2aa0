//! Turns a function into the probes that see it start and end.

use bprof_binary::x86::{EntrySite, ExitCondition, ExitSite, Function, Text};
use bprof_binary::{Address, FileOffset};

use super::matching::Match;
use crate::bpf::types::{self, exit_condition, site_role};

/// How the kernel handles a probe, which decides what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trap {
    /// In one trap.
    Emulated,
    /// In two, with the instruction run in between.
    Stepped,
    /// By replacing the return address. That is cheap, and fatal to an exception.
    Return,
}

/// A probe, and what the BPF program is to make of it.
pub(super) struct Planned {
    pub(super) offset: FileOffset,
    pub(super) trap: Trap,
    pub(super) site: types::site,
}

/// Whether a function may have a return probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Returns {
    /// The process does nothing that would unwind across its runtime.
    Vouched,
    /// This process might, and another with the same runtime might not.
    Endangered,
    /// Only if its code shows that it always returns.
    IfProven,
    /// On this kernel, return probes are not safe at all.
    Never,
}

/// The probes for a function, the entry's first, or `None` if it has no place where one is safe.
pub(super) fn plan(text: &Text, found: &Match, returns: Returns) -> Option<Vec<Planned>> {
    let function = text.function(found.address)?;
    let wanted: Vec<_> =
        found.readings.iter().flat_map(|reading| reading.register_arguments()).collect();
    let may_hook = returns == Returns::Vouched
        || (returns != Returns::Never && text.always_returns(&function));
    let hooked = may_hook.then(|| with_return_probe(text, &function, &wanted)).flatten();
    if hooked.as_ref().is_some_and(|probes| probes[0].trap == Trap::Emulated) {
        return hooked;
    }
    // Where a return probe needs a single step, the exits may do without one.
    // The kernel keeps one probe for each address of a file. If it has a return probe for any process,
    // every process that traps there gets its return address replaced.
    let shared =
        function.return_probe_site(&wanted).filter(|_| returns == Returns::Endangered && !may_hook);
    let at_exits = with_exit_sites(
        text,
        &function,
        &wanted,
        found.readings[1].len() > 0,
        shared.map(|site| site.address),
    );
    let is_cheap = |probes: &Vec<Planned>| {
        probes.iter().all(|probe| probe.trap == Trap::Emulated)
            && probes[1..].iter().all(|exit| exit.site.has_result != 0)
    };
    if hooked.is_none() || at_exits.as_ref().is_some_and(is_cheap) { at_exits } else { hooked }
}

fn with_return_probe(text: &Text, function: &Function, wanted: &[usize]) -> Option<Vec<Planned>> {
    let mut entry = entering(text, &function.return_probe_site(wanted)?)?;
    entry.site.roles |= site_role::SITE_HOOKS_RETURN.0 as u8;
    let site =
        types::site { roles: site_role::SITE_EXITS.0 as u8, has_result: 1, ..Default::default() };
    let offset = entry.offset;
    Some(vec![entry, Planned { offset, trap: Trap::Return, site }])
}

fn with_exit_sites(
    text: &Text,
    function: &Function,
    wanted: &[usize],
    needs_result: bool,
    barred: Option<Address>,
) -> Option<Vec<Planned>> {
    let entry = function.entry_site(wanted, |site| Some(site.address) != barred)?;
    let mut probes = vec![entering(text, &entry)?];
    for exit in text.exit_sites(function, needs_result)? {
        (Some(exit.address) != barred).then_some(())?;
        // Two probes on one instruction would run in no certain order.
        if exit.address == entry.address {
            probes[0].site = exiting(&exit, probes[0].site);
        } else {
            let site = exiting(&exit, types::site::default());
            probes.push(Planned {
                offset: text.offset_of(exit.address)?,
                trap: trap(exit.emulated),
                site,
            });
        }
    }
    Some(probes)
}

fn trap(is_emulated: bool) -> Trap {
    if is_emulated { Trap::Emulated } else { Trap::Stepped }
}

fn entering(text: &Text, entry: &EntrySite) -> Option<Planned> {
    let mut site = types::site {
        roles: site_role::SITE_ENTERS.0 as u8,
        frame_offset: entry.stack_growth + 8,
        ..Default::default()
    };
    site.argument_registers[..entry.arguments.len()]
        .copy_from_slice(&entry.arguments.map(Option::unwrap_or_default));
    Some(Planned { offset: text.offset_of(entry.address)?, trap: trap(entry.emulated), site })
}

fn exiting(exit: &ExitSite, mut site: types::site) -> types::site {
    let distance = |to: Address| to.0.wrapping_sub(exit.address.0) as i32;
    let (condition, operand) = match &exit.condition {
        ExitCondition::Always => (exit_condition::EXIT_ALWAYS, 0),
        ExitCondition::Flags(code) => (exit_condition::EXIT_IF_FLAGS, *code),
        ExitCondition::Outside { register, function } => {
            (site.function_start, site.function_end) =
                (distance(function.start), distance(function.end));
            (exit_condition::EXIT_IF_OUTSIDE, *register)
        }
    };
    types::site {
        roles: site.roles | site_role::SITE_EXITS.0 as u8,
        frame_offset: exit.stack_growth + 8,
        condition: condition.0 as u8,
        condition_operand: operand,
        has_result: (!exit.is_tail_call).into(),
        ..site
    }
}
