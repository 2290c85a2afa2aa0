//! MPI calls by rank, and messages by pair of ranks.

mod untraced;

use serde::Serialize;

use super::{Table, Traced};
use crate::mpi::Ledger;
use crate::{Error, Run, World, notes};

/// One rank's calls of one function.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The rank's MPI world.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// The rank, if its launcher gave it one.
    pub rank: Option<u32>,
    /// The function.
    pub call: String,
    /// The number of calls.
    pub count: u64,
    /// Their wall time.
    pub time_s: f64,
    /// What they sent, or received if they send nothing. It is unknown if that of any call is.
    pub bytes: Option<u64>,
    /// The bytes of those calls whose size is known.
    pub known_bytes: u64,
    /// How many of the calls were seen only in part.
    pub partial: u64,
    /// When its probes were removed for their cost. The figures stop there.
    pub shed_at_s: Option<f64>,
}

/// The point-to-point messages from one rank of MPI_COMM_WORLD to another.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Pair {
    /// The MPI world of both ranks.
    #[serde(skip_serializing_if = "World::is_only")]
    pub world: World,
    /// The sender.
    pub from: u32,
    /// The receiver.
    pub to: u32,
    /// The number of messages.
    pub messages: u64,
    /// Their size, unless that of any is unknown.
    pub bytes: Option<u64>,
}

/// By world and rank, and within a rank by time.
pub fn compute(run: &Run) -> Result<Table<Row>, Error> {
    let ledger = Ledger::of(run)?;
    Ok(calls(run, &ledger, &untraced::notes(run, &ledger)))
}

/// Each pair of ranks that exchanged a message.
pub fn compute_matrix(run: &Run) -> Result<Table<Pair>, Error> {
    let ledger = Ledger::of(run)?;
    Ok(matrix(run, &ledger, &untraced::notes(run, &ledger)))
}

/// Both, from calls that have been read.
pub fn of(Traced { run, mpi, .. }: &Traced<'_>) -> (Table<Row>, Table<Pair>) {
    let untraced = untraced::notes(run, mpi);
    (calls(run, mpi, &untraced), matrix(run, mpi, &untraced))
}

fn calls(run: &Run, ledger: &Ledger<'_>, untraced: &[String]) -> Table<Row> {
    let shed = notes::shed(run);
    let rows = ledger.calls.iter().map(|(&((world, rank), call), (totals, bytes))| Row {
        world,
        rank,
        call: call.into(),
        count: totals.count,
        time_s: totals.time_s,
        bytes: bytes.total(),
        known_bytes: bytes.known,
        partial: totals.partial,
        shed_at_s: shed
            .get(call)
            .and_then(|shed| {
                shed.iter()
                    .find(|(process, _)| (process.world, process.record.rank) == (world, rank))
            })
            .map(|(_, time)| time.seconds()),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| {
        (a.world, a.rank).cmp(&(b.world, b.rank)).then(b.time_s.total_cmp(&a.time_s))
    });
    let (partial, has_unknown) =
        (rows.iter().map(|row| row.partial).sum(), rows.iter().any(|row| row.bytes.is_none()));
    let mut table = table("mpi", run, rows, partial, untraced);
    table.notes.extend(has_unknown.then(|| {
        "Bytes are n/a where a size could not be read, as for a receive or a read with MPI_STATUS_IGNORE."
            .into()
    }));
    table
}

fn matrix(run: &Run, ledger: &Ledger<'_>, untraced: &[String]) -> Table<Pair> {
    let rows = ledger.pairs.iter().map(|(&(world, from, to), &(messages, bytes))| Pair {
        world,
        from,
        to,
        messages,
        bytes: bytes.total(),
    });
    let (mut table, unplaced) =
        (table("mpi-matrix", run, rows.collect(), 0, untraced), ledger.unplaced);
    table.notes.extend((unplaced > 0).then(|| {
        format!(
            "Up to {unplaced} messages are left out, because their other rank could not be read or is in another world, or because they may have been cancelled."
        )
    }));
    table
}

fn table<R>(
    view: &'static str,
    run: &Run,
    rows: Vec<R>,
    partial: u64,
    untraced: &[String],
) -> Table<R> {
    // Those notes say it for each rank if the probe set was not asked for.
    if untraced.is_empty() {
        return Table::of_set(view, "mpi", run, rows, partial);
    }
    let mut table = Table::of_calls(view, run, rows, partial);
    table.notes.extend_from_slice(untraced);
    table
}
