//! Turns a function into the probes that see it start and end.

use bprof_binary::x86::{
    EntrySite, ExitCondition, ExitSite, Function, Needs, Outcome, Place, Text,
};
use bprof_binary::{Address, FileOffset, unwind::register};

use super::ProbeSet;
use super::matching::Match;
use crate::bpf::has_safe_return_probes;
use crate::bpf::types::{self, exit_condition, outcome_kind, site_role};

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

impl Planned {
    pub(super) fn has(&self, role: site_role) -> bool {
        self.site.roles & role.0 as u8 != 0
    }

    /// Whether the function may end by a jump from here that only its caller sees the end of.
    pub(super) fn needs_return_sites(&self) -> bool {
        let jumps_away = |outcome: &types::outcome| {
            u32::from(outcome.kind) == outcome_kind::OUTCOME_JUMPS_AWAY.0
        };
        self.has(site_role::SITE_WATCHES_RETURN)
            || (!self.has(site_role::SITE_IN_OTHER_CODE)
                && self.site.outcomes.iter().any(jumps_away))
    }
}

/// The probes for a function of `set`, the entry's first, or `None` if it has no place where one is safe.
pub(super) fn plan(text: &Text, found: &Match, set: &ProbeSet) -> Option<Vec<Planned>> {
    let function = text.function(found.address)?;
    let wanted = found.readings.iter().flat_map(|reading| reading.register_arguments());
    let wanted: Vec<_> = wanted.chain(super::requests::arguments(found, set)).collect();
    let is_named_by_user = set.origin.is_some() && !found.is_body;
    let needs = Needs {
        values: found.readings[1].len() > 0,
        is_runtime: set.origin.is_none() && !found.is_body,
    };
    let at_exits = with_exit_sites(text, &function, &wanted, needs);
    let is_cheap = |probes: &Vec<Planned>| {
        probes.iter().all(|probe| probe.trap == Trap::Emulated && !probe.needs_return_sites())
    };
    let should_hook = is_named_by_user
        && !at_exits.as_ref().is_some_and(is_cheap)
        && has_safe_return_probes()
        && text.always_returns(&function);
    should_hook.then(|| with_return_probe(text, &function, &wanted)).flatten().or(at_exits)
}

/// The probe on a site in a caller, or in the target of a tail call.
pub(super) fn in_other_code(text: &Text, exit: &ExitSite) -> Option<Planned> {
    let roles = site_role::SITE_IN_OTHER_CODE.0 as u8;
    exiting(text, exit, types::site { roles, ..Default::default() })
}

fn with_return_probe(text: &Text, function: &Function, wanted: &[usize]) -> Option<Vec<Planned>> {
    let mut entry = entering(text, &function.return_probe_site(wanted)?)?;
    entry.site.roles |= (site_role::SITE_HOOKS_RETURN.0 | site_role::SITE_OUTLIVES_JUMP.0) as u8;
    let site = types::site {
        roles: site_role::SITE_HOOKS_RETURN.0 as u8,
        frame_register: register::SP,
        outcomes: [outcome(Outcome::RAX); 2],
        ..Default::default()
    };
    let offset = entry.offset;
    Some(vec![entry, Planned { offset, trap: Trap::Return, site }])
}

fn with_exit_sites(
    text: &Text,
    function: &Function,
    wanted: &[usize],
    needs: Needs,
) -> Option<Vec<Planned>> {
    let (entry, exits) = (function.entry_site(wanted)?, text.exits(function, needs)?);
    let mut probes = vec![entering(text, &entry)?];
    if !exits.followed.is_empty() || exits.own.iter().any(ExitSite::jumps_away) {
        probes[0].site.roles |= site_role::SITE_OUTLIVES_JUMP.0 as u8;
    }
    // A function that only forwards its call needs no probe on the jump, which is most often stepped.
    if function.is_short()
        && exits.followed.is_empty()
        && !exits.own.is_empty()
        && exits.own.iter().all(ExitSite::jumps_away)
    {
        probes[0].site.roles |= site_role::SITE_WATCHES_RETURN.0 as u8;
        return Some(probes);
    }
    for exit in &exits.own {
        // Two probes on one instruction would run in no certain order.
        if exit.address == entry.address {
            probes[0] = exiting(text, exit, probes[0].site)?;
        } else {
            probes.push(exiting(text, exit, types::site::default())?);
        }
    }
    for exit in &exits.followed {
        probes.push(in_other_code(text, exit)?);
    }
    Some(probes)
}

fn trap(is_emulated: bool) -> Trap {
    if is_emulated { Trap::Emulated } else { Trap::Stepped }
}

fn entering(text: &Text, entry: &EntrySite) -> Option<Planned> {
    let mut site = types::site {
        roles: site_role::SITE_ENTERS.0 as u8,
        frame_register: register::SP,
        frame_offset: i32::try_from(entry.stack_growth).ok()?.checked_add(8)?,
        ..Default::default()
    };
    site.argument_registers[..entry.arguments.len()]
        .copy_from_slice(&entry.arguments.map(Option::unwrap_or_default));
    Some(Planned { offset: text.offset_of(entry.address)?, trap: trap(entry.emulated), site })
}

fn exiting(text: &Text, exit: &ExitSite, mut site: types::site) -> Option<Planned> {
    let distance = |to: Address| to.0.wrapping_sub(exit.address.0) as i32;
    let (condition, operand) = match &exit.condition {
        ExitCondition::Always => (exit_condition::EXIT_ALWAYS, 0),
        ExitCondition::ReturnsTo(address) => {
            site.roles |= site_role::SITE_IN_CALLER.0 as u8;
            site.function_start = distance(*address);
            (exit_condition::EXIT_ALWAYS, 0)
        }
        ExitCondition::Flags(code) => (exit_condition::EXIT_IF_FLAGS, *code),
        ExitCondition::Outside { register, function } => {
            (site.function_start, site.function_end) =
                (distance(function.start), distance(function.end));
            (exit_condition::EXIT_IF_OUTSIDE, *register)
        }
    };
    let site = types::site {
        frame_register: exit.frame.0,
        frame_offset: exit.frame.1,
        condition: condition.0 as u8,
        condition_operand: operand,
        outcomes: exit.outcomes.map(outcome),
        ..site
    };
    Some(Planned { offset: text.offset_of(exit.address)?, trap: trap(exit.emulated), site })
}

fn outcome(outcome: Outcome) -> types::outcome {
    let (kind, number) = match outcome {
        Outcome::Stays => (outcome_kind::OUTCOME_STAYS, 0),
        Outcome::JumpsAway => (outcome_kind::OUTCOME_JUMPS_AWAY, 0),
        Outcome::Returns => (outcome_kind::OUTCOME_RETURNS, 0),
        Outcome::ReturnsValue { place, .. } => match place {
            Place::Register(register) => {
                (outcome_kind::OUTCOME_RESULT_IN_REGISTER, register.into())
            }
            Place::Frame(distance) => (outcome_kind::OUTCOME_RESULT_IN_FRAME, distance),
            Place::Constant(value) => (outcome_kind::OUTCOME_RESULT_CONSTANT, value),
        },
    };
    let is_32_bits = matches!(outcome, Outcome::ReturnsValue { is_32_bits: true, .. });
    types::outcome { kind: kind.0 as u16, is_32_bits: is_32_bits.into(), number }
}
