//! The part of Perfetto's trace schema that we write. The numbers are those of its descriptors.

use prost::Message;

pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;
pub(super) const COUNTER: i32 = 4;
pub(super) const STATE_CLEARED: u32 = 1;
pub(super) const NEEDS_STATE: u32 = 2;

#[derive(Message)]
pub(super) struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub(super) timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub(super) sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub(super) event: Option<Event>,
    #[prost(message, optional, boxed, tag = "12")]
    pub(super) interned: Option<Box<Interned>>,
    #[prost(uint32, tag = "13")]
    pub(super) flags: u32,
    #[prost(message, optional, boxed, tag = "60")]
    pub(super) track: Option<Box<Track>>,
    #[prost(message, optional, tag = "66")]
    pub(super) sample: Option<Sample>,
}

#[derive(Message)]
pub(super) struct Track {
    #[prost(uint64, tag = "1")]
    pub(super) uuid: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub(super) parent: u64,
    #[prost(message, optional, tag = "8")]
    pub(super) counter: Option<Counter>,
}

#[derive(Message)]
pub(super) struct Process {
    #[prost(uint32, tag = "1")]
    pub(super) pid: u32,
    #[prost(string, repeated, tag = "2")]
    pub(super) arguments: Vec<String>,
    #[prost(string, tag = "6")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct Thread {
    #[prost(uint32, tag = "1")]
    pub(super) pid: u32,
    #[prost(uint32, tag = "2")]
    pub(super) tid: u32,
    #[prost(string, tag = "5")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct Counter {
    #[prost(string, tag = "6")]
    pub(super) unit: String,
}

#[derive(Message)]
pub(super) struct Event {
    #[prost(uint64, optional, tag = "3")]
    pub(super) category: Option<u64>,
    #[prost(message, repeated, tag = "4")]
    pub(super) annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub(super) kind: i32,
    #[prost(uint64, optional, tag = "10")]
    pub(super) name: Option<u64>,
    #[prost(uint64, tag = "11")]
    pub(super) track: u64,
    #[prost(double, optional, tag = "44")]
    pub(super) value: Option<f64>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub(super) flows: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    pub(super) terminating_flows: Vec<u64>,
}

#[derive(Message)]
pub(super) struct Annotation {
    #[prost(uint64, tag = "1")]
    pub(super) name: u64,
    #[prost(int64, optional, tag = "4")]
    pub(super) number: Option<i64>,
    /// The id of an interned text.
    #[prost(uint64, optional, tag = "17")]
    pub(super) text: Option<u64>,
}

#[derive(Message)]
pub(super) struct Sample {
    #[prost(uint32, tag = "2")]
    pub(super) pid: u32,
    #[prost(uint32, tag = "3")]
    pub(super) tid: u32,
    #[prost(uint64, tag = "4")]
    pub(super) callstack: u64,
    /// 1 for the kernel, and 2 for user space.
    #[prost(int32, tag = "5")]
    pub(super) mode: i32,
}

#[derive(Message)]
pub(super) struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub(super) categories: Vec<Text>,
    #[prost(message, repeated, tag = "2")]
    pub(super) names: Vec<Text>,
    #[prost(message, repeated, tag = "3")]
    pub(super) annotation_names: Vec<Text>,
    #[prost(message, repeated, tag = "5")]
    pub(super) functions: Vec<Text>,
    #[prost(message, repeated, tag = "6")]
    pub(super) frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub(super) callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = "17")]
    pub(super) paths: Vec<Text>,
    #[prost(message, repeated, tag = "19")]
    pub(super) mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "29")]
    pub(super) annotation_texts: Vec<Text>,
}

#[derive(Message)]
pub(super) struct Text {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, tag = "2")]
    pub(super) text: String,
}

#[derive(Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    /// One for each component.
    #[prost(uint64, repeated, packed = "false", tag = "7")]
    pub(super) path: Vec<u64>,
}

#[derive(Message)]
pub(super) struct Frame {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) function: u64,
    #[prost(uint64, tag = "3")]
    pub(super) mapping: u64,
    #[prost(uint64, tag = "4")]
    pub(super) offset: u64,
}

#[derive(Message)]
pub(super) struct Callstack {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    /// Outermost first.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub(super) frames: Vec<u64>,
}

impl Packet {
    /// Appends it as one field of the trace.
    pub(super) fn append_to(mut self, bytes: &mut Vec<u8>) {
        self.sequence = 1;
        prost::encoding::message::encode(1, &self, bytes);
    }
}
