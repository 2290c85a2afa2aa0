//! A function's control-flow graph.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Function, Text, direct_target, is_filler, plt_slot};
use crate::Address;

const MAX_TABLE_ENTRIES: u64 = 4096;
/// How many instructions before its jump a table's load and its bound are looked for.
const TABLE_PROLOGUE: usize = 12;
/// Bounds the edges that one function's indirect jumps can add.
const MAX_INDIRECT_EDGES: usize = 1 << 20;

/// What follows a call of one of these is unrelated code.
const NEVER_RETURN: &[&str] = &[
    "_Unwind_Resume",
    "__assert_fail",
    "__cxa_rethrow",
    "__cxa_throw",
    "__stack_chk_fail",
    "_exit",
    "_gfortran_error_stop_string",
    "_gfortran_os_error_at",
    "_gfortran_runtime_error",
    "_gfortran_runtime_error_at",
    "_gfortran_stop_string",
    "abort",
    "exit",
];

/// For each instruction, by index, those that can run next.
pub(super) fn successors(text: &Text, function: &Function) -> Vec<Vec<u32>> {
    let instructions = &function.instructions;
    let index: FxHashMap<u64, u32> = instructions.iter().map(Instruction::ip).zip(0..).collect();
    let tables: FxHashSet<u64> = instructions.iter().filter_map(loaded_address).collect();
    let (mut returns, mut unresolved, mut indirect_edges) = (FxHashMap::default(), Vec::new(), 0);
    let mut edges = Vec::<Vec<u32>>::with_capacity(instructions.len());
    for (position, instruction) in instructions.iter().enumerate() {
        let (next, target) = (Some(instruction.next_ip()), direct_target(instruction));
        let addresses = match instruction.flow_control() {
            FlowControl::Return | FlowControl::Exception => Vec::new(),
            FlowControl::UnconditionalBranch => target.into_iter().collect(),
            FlowControl::ConditionalBranch => next.into_iter().chain(target).collect(),
            FlowControl::IndirectBranch
                if instruction.is_ip_rel_memory_operand()
                    || indirect_edges > MAX_INDIRECT_EDGES =>
            {
                Vec::new()
            }
            FlowControl::IndirectBranch => {
                let cases =
                    table_targets(text, function, position, &tables, |to| index.contains_key(&to));
                unresolved.extend(cases.is_empty().then_some(position));
                indirect_edges += cases.len();
                cases
            }
            _ => {
                let comes_back =
                    |to: u64| *returns.entry(to).or_insert_with(|| may_return(text, to));
                next.filter(|_| target.is_none_or(comes_back)).into_iter().collect()
            }
        };
        edges.push(addresses.iter().filter_map(|address| index.get(address).copied()).collect());
    }
    // A computed goto can only lead to code that nothing else leads to.
    let orphans = orphans(instructions, &edges);
    for position in unresolved.into_iter().take(MAX_INDIRECT_EDGES / orphans.len().max(1)) {
        edges[position].clone_from(&orphans);
    }
    edges
}

fn orphans(instructions: &[Instruction], edges: &[Vec<u32>]) -> Vec<u32> {
    let code = || (0u32..).zip(instructions).filter(|(_, instruction)| !is_filler(instruction));
    let reached: FxHashSet<u32> =
        code().flat_map(|(index, _)| &edges[index as usize]).copied().collect();
    code().map(|(index, _)| index).filter(|index| *index > 0 && !reached.contains(index)).collect()
}

fn may_return(text: &Text, callee: u64) -> bool {
    let name = plt_slot(&text.binary, Address(callee)).and_then(|slot| text.bound_name(slot));
    !name.is_some_and(|name| {
        NEVER_RETURN.contains(&name) || (name.starts_with("_ZSt") && name.contains("__throw_"))
    })
}

fn loaded_address(instruction: &Instruction) -> Option<u64> {
    (instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand())
        .then(|| instruction.ip_rel_memory_address())
}

/// The cases of the switch whose jump is at `position`. A table holds addresses, or in position-independent
/// code, distances from its own start. `tables` are the addresses at which another may begin.
fn table_targets(
    text: &Text,
    function: &Function,
    position: usize,
    tables: &FxHashSet<u64>,
    is_instruction: impl Fn(u64) -> bool,
) -> Vec<u64> {
    let (before, after) = function.instructions.split_at(position + 1);
    let recent = || before.iter().rev().take(TABLE_PROLOGUE);
    let is_load = |load: &&Instruction| match load.memory_index_scale() {
        4 => load.mnemonic() == Mnemonic::Movsxd,
        8 => {
            matches!(load.mnemonic(), Mnemonic::Jmp | Mnemonic::Mov)
                && load.memory_base() == Register::None
        }
        _ => false,
    };
    let Some(load) = recent().find(is_load) else { return Vec::new() };
    let bound = recent()
        .skip_while(|check| !matches!(check.mnemonic(), Mnemonic::Ja | Mnemonic::Jbe))
        .find(|compare| compare.mnemonic() == Mnemonic::Cmp)
        .and_then(|compare| compare.try_immediate(1).ok())
        .filter(|&last| last < MAX_TABLE_ENTRIES);
    let size = u64::from(load.memory_index_scale());
    let read = |table: u64| {
        let bytes = text
            .binary
            .read(Address(table), size * bound.map_or(MAX_TABLE_ENTRIES, |last| last + 1))
            .unwrap_or_default();
        let entries = (0u64..).zip(bytes.chunks_exact(size as usize));
        let own = entries.take_while(|(index, _)| {
            *index == 0 || !tables.contains(&table.wrapping_add(index * size))
        });
        let targets = own.map(|(_, entry)| match entry.try_into() {
            Ok(distance) => table.wrapping_add_signed(i32::from_le_bytes(distance).into()),
            Err(_) => u64::from_le_bytes(entry.try_into().unwrap_or_default()),
        });
        targets
            .take_while(|&to| bound.is_some() || is_instruction(to))
            .filter(|&to| is_instruction(to))
            .collect::<Vec<_>>()
    };
    if size == 8 {
        return read(load.memory_displacement64());
    }
    // The table's address is often loaded once, ahead of a loop.
    let loads = before.iter().rev().chain(after).filter(|lea| {
        lea.op0_kind() == OpKind::Register && lea.op0_register() == load.memory_base()
    });
    loads
        .filter_map(loaded_address)
        .take(TABLE_PROLOGUE)
        .map(read)
        .find(|targets| !targets.is_empty())
        .unwrap_or_default()
}
