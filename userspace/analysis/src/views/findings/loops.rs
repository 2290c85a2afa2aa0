//! The finding that a hot loop is not vectorized.

use super::activity::State;
use super::change::{Change, Portion};
use super::{Candidate, Facts, MOST_OF_A_KIND};
use crate::Category;
use crate::run::Location;
use crate::views::functions::Row;

const HOT_PCT: f64 = 15.0;
const SCALAR_PCT: f64 = 80.0;
const LEAST_INSTRUCTIONS: u32 = 2;

pub(super) fn scalar<'a>(facts: &'a Facts<'a>, functions: &'a [Row]) -> Vec<Candidate<'a>> {
    let run = facts.run;
    // Among many ranks, the one that the others wait for has little of the CPU time.
    let hot = functions.iter().filter(|row| {
        row.coverage_pct.max(facts.percent(row.max_exclusive_s)) >= HOT_PCT
            && row.categories.contains_key(&Category::Binary)
    });
    let scalar = hot.filter(|row| {
        row.scalar_pct >= Some(SCALAR_PCT) && row.fp_instructions >= Some(LEAST_INSTRUCTIONS)
    });
    let candidates = scalar.take(MOST_OF_A_KIND).map(|row| {
        let portion = Portion::of(move |stack, state| {
            state == State::Running
                && run.locations_of(stack).next().is_some_and(|leaf| is_in(leaf, row))
        });
        let totals = portion.totals(run);
        Candidate {
            kind: "scalar_loop",
            world: run.no_world(),
            finding: format!("A hot loop in {} is not vectorized.", row.function),
            evidence: format!(
                "{} takes up to {:.2} s of a thread, and {:.0}% of its {} floating-point \
                 instructions are scalar. The gain assumes twice the speed, which a loop does not \
                 reach if it waits for memory or for its previous iteration.",
                row.name,
                row.max_exclusive_s,
                row.scalar_pct.unwrap_or_default(),
                row.fp_instructions.unwrap_or_default()
            ),
            next_step: "Build with -O3 -march=native, and ask the compiler what stops it: \
                        -fopt-info-vec-missed, or clang's -Rpass-analysis=loop-vectorize."
                .into(),
            change: Change::Remove(portion.with_shares(&totals, |_, _| 0.5)),
        }
    });
    candidates.collect()
}

/// Whether an instruction is in the loop of `row`.
fn is_in(location: &Location, row: &Row) -> bool {
    location.routine.as_ref().zip(location.innermost_loop).is_some_and(|(routine, index)| {
        (location.module, &routine.name, Some(routine.loops[index].address))
            == (row.module_index, &row.function, row.loop_address)
    })
}
