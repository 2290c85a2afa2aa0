//! Turns a function into the probes that see it start and end.

use bprof_binary::x86::{EntrySite, ExitCondition, ExitSite, Function, Text};
use bprof_binary::{Address, Binary, FileOffset};
use bprof_recording::FunctionId;

use crate::bpf::types::{self, exit_condition, site_role};

/// How the end of a call is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Exit {
    /// The kernel replaces the return address. That is cheap, and fatal to an exception.
    ReturnProbe,
    /// Each `ret` and tail call has a probe.
    Sites,
}

/// A probe, and what the BPF program is to make of it.
pub(super) struct Planned {
    pub(super) offset: FileOffset,
    pub(super) is_return: bool,
    pub(super) site: types::site,
}

/// The probes for `function`, or `None` if it has no place where one is safe.
pub(super) fn plan(
    binary: &Binary,
    text: &Text<'_>,
    function: &Function,
    id: FunctionId,
    exit: Exit,
) -> Option<Vec<Planned>> {
    let entry = function.entry_site(&[], exit == Exit::ReturnProbe)?;
    let blank = types::site { function: id.0, ..Default::default() };
    let offset = binary.offset_of(entry.address)?;
    let mut probes = vec![Planned { offset, is_return: false, site: entering(&entry, blank) }];
    if exit == Exit::ReturnProbe {
        probes[0].site.roles |= site_role::SITE_HOOKS_RETURN.0 as u8;
        let site = types::site { roles: site_role::SITE_EXITS.0 as u8, ..blank };
        probes.push(Planned { offset, is_return: true, site });
        return Some(probes);
    }
    for site in text.exit_sites(function)? {
        // Two probes on one instruction would run in no certain order.
        if site.address == entry.address {
            probes[0].site = exiting(&site, probes[0].site);
        } else {
            let offset = binary.offset_of(site.address)?;
            probes.push(Planned { offset, is_return: false, site: exiting(&site, blank) });
        }
    }
    Some(probes)
}

fn entering(entry: &EntrySite, site: types::site) -> types::site {
    types::site {
        roles: site_role::SITE_ENTERS.0 as u8,
        frame_offset: entry.stack_growth + 8,
        ..site
    }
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
    site.roles |= site_role::SITE_EXITS.0 as u8;
    types::site {
        frame_offset: 8,
        condition: condition.0 as u8,
        condition_operand: operand,
        ..site
    }
}
