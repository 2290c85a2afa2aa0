//! What a GPU runtime's call does. The names are the `role`s of the probe sets.

use serde::Serialize;

/// What the `gpu` view files a call under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The launch of a kernel or a graph.
    Kernel,
    /// A copy or a memset.
    Copy,
    /// Waiting for the device, or asking whether it is done.
    Sync,
    /// Any other call.
    #[default]
    Api,
}

/// What a synchronization proves done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaited {
    Stream,
    Event,
    Device,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Launch,
    LaunchGraph,
    NameKernel,
    Copy,
    BlockingCopy,
    Fill,
    Allocate,
    Free,
    CreateStream,
    Sync(Awaited),
    Query(Awaited),
    WaitEvent,
    RecordEvent,
    DestroyEvent,
    BeginCapture,
    EndCapture,
    SetDevice,
    NameContext,
    DeviceTime,
    Other,
}

impl Role {
    pub(super) fn named(name: &str) -> Self {
        match name {
            "launch" => Self::Launch,
            "launch_graph" => Self::LaunchGraph,
            "name_kernel" => Self::NameKernel,
            "copy" => Self::Copy,
            "blocking_copy" => Self::BlockingCopy,
            "fill" => Self::Fill,
            "allocate" => Self::Allocate,
            "free" => Self::Free,
            "create_stream" => Self::CreateStream,
            "sync_stream" => Self::Sync(Awaited::Stream),
            "sync_event" => Self::Sync(Awaited::Event),
            "sync_device" => Self::Sync(Awaited::Device),
            "query_stream" => Self::Query(Awaited::Stream),
            "query_event" => Self::Query(Awaited::Event),
            "wait_event" => Self::WaitEvent,
            "record_event" => Self::RecordEvent,
            "destroy_event" => Self::DestroyEvent,
            "begin_capture" => Self::BeginCapture,
            "end_capture" => Self::EndCapture,
            "set_device" => Self::SetDevice,
            "name_context" => Self::NameContext,
            "device_time" => Self::DeviceTime,
            _ => Self::Other,
        }
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Launch | Self::LaunchGraph => Kind::Kernel,
            Self::Copy | Self::BlockingCopy | Self::Fill => Kind::Copy,
            Self::Sync(_) | Self::Query(_) => Kind::Sync,
            _ => Kind::Api,
        }
    }
}
