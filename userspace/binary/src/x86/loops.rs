//! A function's loop nests.
//!
//! A loop is a strongly connected part of the control-flow graph, and its inner loops are those that remain
//! without the edges back to its header. That gives the natural loops, and also those with several entries.

use iced_x86::{Instruction, Mnemonic, OpKind};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use super::{Function, Text, arithmetic, direct_target, flow, is_filler};
use crate::Address;

const MAX_INSTRUCTIONS: usize = 200_000;
const MAX_DEPTH: usize = 32;

/// One loop of the machine code. A loop of the source may have become several.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The index of the loop around it, which comes before it.
    pub parent: Option<usize>,
    /// Where it is entered.
    pub header: Address,
    /// The last jump that closes it.
    pub latch: Address,
    /// Its instructions and those of its inner loops, less those that only shuffle registers.
    pub statements: Vec<Address>,
    /// Its own floating-point instructions that are scalar, and 128, 256 and 512 bits wide.
    pub widths: [u32; 4],
}

/// The loops of one function.
#[derive(Debug, Default)]
pub struct Nests {
    /// In pre-order.
    pub loops: Vec<Loop>,
    /// Where each run of instructions begins, and the innermost loop that it is in.
    runs: Vec<(u64, Option<usize>)>,
}

impl Nests {
    /// The index of the innermost loop around `address`.
    pub fn loop_at(&self, address: Address) -> Option<usize> {
        self.runs[..self.runs.partition_point(|&(start, _)| start <= address.0)].last()?.1
    }
}

impl Text {
    /// The function that begins at `start`, or whose `.cold` part does and jumps back into it.
    pub fn whole_function(&self, start: Address) -> Option<Function> {
        let part = self.function(start)?;
        let jumps = part
            .instructions
            .iter()
            .take_while(|jump| part.parts[0].contains(&jump.ip()))
            .filter(|jump| !jump.is_call_near());
        let mut leaving = jumps.filter_map(direct_target).filter(|to| !part.parts[0].contains(to));
        let host = leaving
            .find_map(|to| self.table.function_at(Address(to)).filter(|host| host.start.0 != to));
        // Each may jump into the middle of the other, but only a part is jumped to at its start, or begins with a frame.
        let is_host = |host: &Function| {
            let jumps_here =
                |jump: &Instruction| !jump.is_call_near() && direct_target(jump) == Some(start.0);
            host.contains(start.0)
                && (!self.is_entry(start) || host.instructions.iter().any(jumps_here))
        };
        Some(
            host.filter(|host| self.is_entry(host.start))
                .and_then(|host| self.function(host.start))
                .filter(is_host)
                .unwrap_or(part),
        )
    }

    /// Finds the loops of `function`. One that is too large has none.
    pub fn nests(&self, function: &Function) -> Nests {
        let instructions = &function.instructions;
        if instructions.len() > MAX_INSTRUCTIONS {
            return Nests::default();
        }
        let edges = flow::successors(self, function);
        let (mut loops, mut innermost) = (Vec::<Loop>::new(), vec![None; instructions.len()]);
        let code = reachable(&edges);
        let arrivals = arrivals(&code, &edges);
        let mut pending: Vec<_> =
            cycles(&code, &edges, None).into_iter().map(|body| (body, None, 1)).collect();
        while let Some((body, parent, depth)) = pending.pop() {
            let (header, code) =
                (body[0], || body.iter().map(|&index| &instructions[index as usize]));
            let closing =
                code().zip(&body).filter(|(_, index)| edges[**index as usize].contains(&header));
            let latch = closing
                .map(|(jump, _)| jump)
                .max_by_key(|jump| (direct_target(jump).is_some(), jump.ip()));
            body.iter().for_each(|&index| innermost[index as usize] = Some(loops.len()));
            if depth < MAX_DEPTH {
                pending.extend(
                    inner_loops(&body, &edges, &arrivals)
                        .into_iter()
                        .map(|inner| (inner, Some(loops.len()), depth + 1)),
                );
            }
            let header = Address(instructions[header as usize].ip());
            loops.push(Loop {
                parent,
                header,
                latch: latch.map_or(header, |jump| Address(jump.ip())),
                statements: code()
                    .filter(|each| is_statement(each))
                    .map(|each| Address(each.ip()))
                    .collect(),
                widths: [0; 4],
            });
        }
        let mut runs: Vec<_> = function.parts.iter().map(|part| (part.end, None)).collect();
        for (instruction, &around) in instructions.iter().zip(&innermost) {
            runs.push((instruction.ip(), around));
            if let Some((around, class)) = around.zip(arithmetic::width_class(instruction)) {
                loops[around].widths[class] += 1;
            }
        }
        runs.sort_unstable();
        runs.dedup_by_key(|&mut (_, around)| around);
        runs.shrink_to_fit();
        Nests { loops, runs }
    }
}

/// The instructions that the entry leads to, in depth-first order. A loop's header is thus its first.
fn reachable(edges: &[Vec<u32>]) -> Vec<u32> {
    let (mut seen, mut order, mut pending) = (vec![false; edges.len()], Vec::new(), vec![0u32]);
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut seen[index as usize], true) {
            order.push(index);
            pending.extend(edges[index as usize].iter().rev());
        }
    }
    order
}

/// How many edges lead from `body` to each instruction.
fn arrivals(body: &[u32], edges: &[Vec<u32>]) -> FxHashMap<u32, u32> {
    let mut counts = FxHashMap::default();
    body.iter()
        .flat_map(|&from| &edges[from as usize])
        .for_each(|&to| *counts.entry(to).or_default() += 1);
    counts
}

/// The loops directly within `body`. A compiler may give a loop two entries, each with its own way round.
/// The second way then looks like a loop around the real inner ones, and is none.
fn inner_loops(
    body: &[u32],
    edges: &[Vec<u32>],
    all_arrivals: &FxHashMap<u32, u32>,
) -> Vec<Vec<u32>> {
    let own_arrivals = arrivals(body, edges);
    let real = cycles(body, edges, Some(body[0])).into_iter().flat_map(|inner| {
        let entry =
            inner.iter().copied().find(|index| own_arrivals.get(index) != all_arrivals.get(index));
        entry
            .map(|entry| cycles(&inner, edges, Some(entry)))
            .filter(|within| !within.is_empty())
            .unwrap_or(vec![inner])
    });
    real.collect()
}

/// The strongly connected parts of `body` without the edges to `header`, each in its order. The last in the code comes first.
fn cycles(body: &[u32], edges: &[Vec<u32>], header: Option<u32>) -> Vec<Vec<u32>> {
    let position: FxHashMap<u32, u32> =
        body.iter().copied().zip(0..).filter(|&(index, _)| Some(index) != header).collect();
    let within = (0u32..).zip(body).flat_map(|(from, &index)| {
        edges[index as usize].iter().filter_map(|to| position.get(to)).map(move |&to| (from, to))
    });
    let graph = DiGraph::<(), ()>::from_edges(within);
    let is_cycle = |part: &Vec<NodeIndex>| part.len() > 1 || graph.contains_edge(part[0], part[0]);
    let in_order = |mut part: Vec<NodeIndex>| {
        part.sort_unstable();
        part.into_iter().map(|node| body[node.index()]).collect::<Vec<_>>()
    };
    let mut found: Vec<_> =
        kosaraju_scc(&graph).into_iter().filter(is_cycle).map(in_order).collect();
    found.sort_by_key(|part| std::cmp::Reverse(part[0]));
    found
}

/// Compilers give a copy or a spill the line of its variable, which may be far from the loop.
fn is_statement(instruction: &Instruction) -> bool {
    use Mnemonic::{
        Mov, Movapd, Movaps, Movq, Movsd, Pxor, Vmovapd, Vmovsd, Vxorpd, Xor, Xorpd, Xorps,
    };
    let is_copy = matches!(
        instruction.mnemonic(),
        Mov | Movapd
            | Movaps
            | Movq
            | Movsd
            | Pxor
            | Vmovapd
            | Vmovsd
            | Vxorpd
            | Xor
            | Xorpd
            | Xorps
    );
    let is_in_data = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_index() != iced_x86::Register::None;
    !is_filler(instruction) && (!is_copy || is_in_data)
}
