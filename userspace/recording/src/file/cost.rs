//! The memory that a chunk will take, worked out from its bytes before it is decoded.
//!
//! Two bytes of protobuf can stand for a record of hundreds, and compression multiplies that.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// In bytes, by estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cost {
    /// While the chunk itself is in memory.
    pub(super) decoded: u64,
    /// What the analysis may keep of it until the end, in its tables and views.
    pub(super) kept: u64,
}

/// What a field with a length holds.
#[derive(Clone, Copy)]
enum Field {
    Text,
    /// Numbers, with the bytes that are kept for each.
    Numbers(u64),
    /// The codes of calls, whose cost goes by their kind.
    CallCodes,
    /// A record with the bytes that it takes by itself, and its own fields by their tags.
    Record(u64, fn(u32) -> Field),
}

use Field::{CallCodes, Numbers, Record, Text};

const NUMBER_BYTES: u64 = 8;
const TEXT_BYTES: u64 = 56;
/// A sample or a wait can make a row.
const SAMPLE_BYTES: u64 = 128;
/// An entry can make an open call and a row. With its exit it is stored in four bytes or so.
const ENTRY_BYTES: u64 = 384;
const EXIT_BYTES: u64 = 64;
/// A field that is not listed is taken for numbers, which cost most for their length.
const OTHER: Field = Numbers(NUMBER_BYTES);

/// The tags are those of [`crate::Chunk`].
fn of_chunk(tag: u32) -> Field {
    match tag {
        1 => Record(512, of_header),
        3 => Text,
        5 => Numbers(256),
        7 => Numbers(64),
        6 | 8 => Numbers(0),
        9 => Record(64, |_| Record(128, |_| OTHER)),
        10 => Record(1024, |tag| if tag == 13 { Record(0, |_| Text) } else { Text }),
        11 => Record(512, |_| Text),
        2 | 12 | 20 | 24 | 25 => Record(32, |_| OTHER),
        13 => Record(512, |tag| if matches!(tag, 4 | 5) { Record(0, of_names) } else { Text }),
        14 => Record(96, of_samples),
        15 => Record(128, of_calls),
        17 => Record(128, |tag| if tag == 1 { Record(0, of_samples) } else { Numbers(0) }),
        18 => Record(160, |tag| if tag == 3 { Text } else { Numbers(4) }),
        22 => Record(128, |_| Record(256, |_| Numbers(4))),
        4 | 16 | 19 | 21 | 23 => Record(128, |_| Text),
        _ => Record(128, |_| OTHER),
    }
}

fn of_header(tag: u32) -> Field {
    match tag {
        11 => Record(0, |tag| if tag == 7 { OTHER } else { Text }),
        12 | 14 => Record(96, |_| Text),
        _ => Text,
    }
}

fn of_names(tag: u32) -> Field {
    if tag == 3 { Record(96, |_| Text) } else { Text }
}

fn of_samples(tag: u32) -> Field {
    Numbers(if tag == 2 { SAMPLE_BYTES } else { 0 })
}

fn of_calls(tag: u32) -> Field {
    match tag {
        3 => CallCodes,
        5 => Numbers(4),
        _ => Numbers(0),
    }
}

/// The lowest bits are the [`crate::CallKind`]. An item of an array has only its values.
fn of_call_code(code: u8) -> u64 {
    match code & 7 {
        0 | 3 => ENTRY_BYTES,
        5 | 6 => 0,
        _ => EXIT_BYTES,
    }
}

impl Cost {
    /// That of an encoded chunk. It stops counting once `decoded` has passed `most`, or at bytes that do not decode.
    pub(super) fn of(encoded: &[u8], most: u64) -> Self {
        let mut cost = Self::default();
        cost.add_record(encoded, of_chunk, most);
        cost
    }

    fn add_record(&mut self, mut rest: &[u8], field: fn(u32) -> Field, most: u64) -> Option<()> {
        while !rest.is_empty() && self.decoded <= most {
            let ((tag, wire), start) = (decode_key(&mut rest).ok()?, rest);
            let content = if wire == WireType::LengthDelimited {
                let len = decode_varint(&mut rest).ok()?;
                rest.split_off(..usize::try_from(len).ok()?)?
            } else {
                skip_field(wire, tag, &mut rest, DecodeContext::default()).ok()?;
                &start[..start.len() - rest.len()]
            };
            match field(tag) {
                // A list of numbers may also come one number at a time.
                Numbers(kept) => self.add_numbers(content, |_| kept, most),
                CallCodes => self.add_numbers(content, of_call_code, most),
                _ if wire != WireType::LengthDelimited => self.decoded += NUMBER_BYTES,
                Text => self.add(TEXT_BYTES + content.len() as u64),
                Record(bytes, inner) => {
                    self.add(bytes.max(NUMBER_BYTES));
                    // A field of a later release need not be a record, and what follows it is still decoded.
                    self.add_record(content, inner, most);
                }
            }
        }
        Some(())
    }

    /// `kept` is given the first byte of each number, which has its lowest bits.
    fn add_numbers(&mut self, content: &[u8], kept: impl Fn(u8) -> u64, most: u64) {
        let mut is_first = true;
        self.decoded += NUMBER_BYTES;
        for &byte in content {
            if is_first {
                if self.decoded > most {
                    return;
                }
                self.decoded += NUMBER_BYTES;
                self.kept += kept(byte);
            }
            is_first = byte < 0x80;
        }
    }

    fn add(&mut self, bytes: u64) {
        self.decoded += bytes;
        self.kept += bytes;
    }
}
