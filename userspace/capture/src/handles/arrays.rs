//! Values over an array with an item for each rank, from calls made before their communicator was read.

use std::collections::BTreeMap;

use bprof_recording::{Call, Ticket};

use crate::bpf::RankArray;
use crate::bpf::types::{self, operand_source, operand_width, rank_range, value_type};

/// An array follows its communicator within moments, so only the latest need to be known.
const MAX_REMEMBERED: usize = 1 << 14;

/// What is known of recent communicators and datatypes, by ticket.
#[derive(Default)]
pub(super) struct Answers(BTreeMap<u32, types::handle>);

impl Answers {
    pub(super) fn remember(&mut self, ticket: u32, answer: types::handle) {
        self.0.insert(ticket, answer);
        if self.0.len() > MAX_REMEMBERED {
            self.0.pop_first();
        }
    }

    /// The product of an item's count and size, of which the second may be a ticket.
    fn typed_item(&self, item: &[u8]) -> Option<u64> {
        let ([count, size, ..], _) = item.as_chunks() else { return None };
        let (count, size) = (i64::from_le_bytes(*count), i64::from_le_bytes(*size));
        let size =
            Call::ticket(size).map_or(Some(size), |id| Some(self.0.get(&id)?.size.into()))?;
        u64::try_from(count).ok()?.checked_mul(size.try_into().ok()?)
    }

    /// The last ticket that an array needs. Its question may follow the array in the ring.
    pub(super) fn last_needed(RankArray { event, bytes }: &RankArray) -> Option<u32> {
        let items = if has_datatypes(event) { &bytes[..] } else { &[] };
        let sizes = items.as_chunks().0.iter().skip(1).step_by(2);
        sizes.filter_map(|size| Call::ticket(i64::from_le_bytes(*size))).max()
    }

    /// The ticket with the array's value, unless the array is longer than its copy.
    pub(super) fn evaluate(&self, RankArray { event, bytes }: &RankArray) -> Option<Ticket> {
        let (communicator, operand) = (self.0.get(&event.communicator)?, event.value.operand);
        let item = |index: u32| {
            if has_datatypes(event) {
                return self.typed_item(bytes.get(index as usize * 16..)?);
            }
            let item = bytes.get(index as usize * usize::from(operand.stride)..)?;
            match operand_width(operand.width.into()) {
                operand_width::WIDTH_INT => {
                    i32::from_le_bytes(*item.first_chunk()?).try_into().ok()
                }
                operand_width::WIDTH_UINT => Some(u32::from_le_bytes(*item.first_chunk()?).into()),
                operand_width::WIDTH_HIGH => Some(u64::from_le_bytes(*item.first_chunk()?) >> 32),
                _ => i64::from_le_bytes(*item.first_chunk()?).try_into().ok(),
            }
        };
        let value = if event.value.r#type == value_type::VALUE_OWN.0 {
            item(communicator.rank.try_into().ok()?)?
        } else {
            let (count, skipped) = match event.value.range {
                rank_range::RANGE_LOCAL => (communicator.local_size, 0),
                rank_range::RANGE_REMOTE if communicator.is_inter == 0 => (0, 0),
                rank_range::RANGE_NEIGHBOURS => {
                    (communicator.out_degree, communicator.null_neighbours)
                }
                _ => (communicator.size, 0),
            };
            (0..count.try_into().ok()?)
                .filter(|&index| skipped.unbounded_shr(index) & 1 == 0)
                .try_fold(0u64, |sum, index| sum.checked_add(item(index)?))?
        };
        Some(Ticket { id: event.header.place, size: Some(value), ..Ticket::default() })
    }
}

fn has_datatypes(event: &types::array_event) -> bool {
    event.value.datatypes.source != operand_source::SOURCE_NONE.0 as u8
}
