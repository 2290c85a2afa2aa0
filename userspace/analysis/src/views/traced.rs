//! One reading of all calls, for the views that are shown together.

use super::{io, tree};
use crate::mpi::Ledger;
use crate::openmp::Scopes;
use crate::{Error, Run, calls};

/// What a run's traced calls add up to. Reading them is most of the cost of a report.
pub struct Traced<'a> {
    pub(super) run: &'a Run,
    pub(super) scopes: Scopes<'a>,
    pub(super) tree: tree::Totals,
    pub(super) mpi: Ledger<'a>,
    pub(super) io: io::Totals<'a>,
}

impl<'a> Traced<'a> {
    /// Reads them.
    pub fn of(run: &'a Run) -> Result<Self, Error> {
        let (mut tree, mut mpi, mut io) =
            (tree::Totals::default(), Ledger::new(run)?, io::Totals::default());
        let scopes = calls::replay_unfiltered(run, |call, _| {
            mpi.add(call);
            if let Some(call) = &call.selected(run) {
                tree.add(call);
                io.add(run, call);
            }
        })?;
        mpi.close();
        Ok(Self { run, scopes, tree, mpi, io })
    }
}
