//! The bytes that a call's arguments describe. Arguments that the standard ignores are not looked at.

use crate::calls::Values;

/// MPI_IN_PLACE in Open MPI and the standard ABI, and in MPICH.
const IN_PLACE: [i64; 2] = [1, -1];

/// Those of a send, a collective, a one-sided call, or an access to a file.
pub(super) fn described_by(entry: &Values<'_>) -> Option<u64> {
    // The only negative rank that a call can go to is MPI_PROC_NULL.
    if entry.number("to").or_else(|| entry.number("target")).is_some_and(|rank| rank < 0) {
        return Some(0);
    }
    if let Some(root) = entry.number("root").filter(|&root| root < 0) {
        return if root == entry.number("inter_root")? { at_inter_root(entry) } else { Some(0) };
    }
    let is_in_place = entry.number("buffer").is_some_and(|buffer| IN_PLACE.contains(&buffer));
    if entry.has("bytes") {
        return entry.size(if is_in_place { "other_bytes" } else { "bytes" });
    }
    let (count, size) = if is_in_place { ("other_count", "other_size") } else { ("count", "size") };
    product([entry.factor(count), entry.size(size), blocks(entry)])
}

/// How many times a call moves its `count` items.
fn blocks(entry: &Values<'_>) -> Option<u64> {
    if entry.has("to_each_local") {
        entry.ticket("to_each_local")?.local_size.map(u64::from)
    } else if entry.has("to_each_neighbour") {
        entry.ticket("to_each_neighbour")?.neighbours.map(u64::from)
    } else if entry.has("to_neighbours") {
        // As in MPI_Allgather, a block counts once however many ranks get it.
        entry.ticket("to_neighbours")?.neighbours.map(|neighbours| u64::from(neighbours > 0))
    } else {
        entry.factor("partitions")?.checked_mul(entry.factor("to_each_of")?)
    }
}

/// On an intercommunicator, the root of a gather or a scatter has no block of its own.
fn at_inter_root(entry: &Values<'_>) -> Option<u64> {
    if entry.has("remote_count") {
        product([entry.size("remote_count"), entry.size("other_size")])
    } else if entry.has("other_count") {
        product([entry.size("other_count"), entry.size("other_size"), entry.size("communicator")])
    } else {
        product([entry.size("count"), entry.size("size")])
    }
}

/// With one factor of 0 the others need not be known, or even valid.
fn product<const N: usize>(factors: [Option<u64>; N]) -> Option<u64> {
    if factors.contains(&Some(0)) {
        return Some(0);
    }
    factors.into_iter().try_fold(1u64, |product, factor| product.checked_mul(factor?))
}
