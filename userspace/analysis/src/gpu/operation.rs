//! What one call asks of the device: which kernel in what shape, or how many bytes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Kind, Role};
use crate::Run;
use crate::calls::Values;
use crate::run::Node;

/// What compilers put before a kernel's name, for the host function that launches it.
const STUB: &str = "__device_stub__";

/// The type of a batched copy's operand that is an array, in HIP and CUDA alike.
const ARRAY_OPERAND: i64 = 2;

pub(super) const HOST_TO_DEVICE: &str = "host to device";
pub(super) const DEVICE_TO_HOST: &str = "device to host";

/// What the calls of one row of the `gpu` view have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Operation<'a> {
    pub(crate) kind: Kind,
    pub(crate) call: &'a str,
    pub(crate) kernel: Option<Arc<str>>,
    pub(crate) grid: Option<[u64; 3]>,
    pub(crate) block: Option<[u64; 3]>,
    pub(crate) shared_bytes: Option<u64>,
    pub(crate) direction: Option<&'static str>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(
        call: &'a str,
        role: Role,
        values: &Values<'_>,
        kernel: Option<Arc<str>>,
    ) -> Self {
        let triple =
            |[x, y, z]: [&str; 3]| Some([values.size(x)?, values.size(y)?, values.size(z)?]);
        let (mut grid, block) =
            (triple(["grid_x", "grid_y", "grid_z"]), triple(["block_x", "block_y", "block_z"]));
        if values.has("grid_counts_threads") {
            grid = grid
                .zip(block)
                .map(|(grid, block)| [0, 1, 2].map(|axis| grid[axis].div_ceil(block[axis].max(1))));
        }
        let direction = match values.number("direction") {
            _ if role == Role::Fill => Some("memset"),
            Some(0) => Some("host to host"),
            Some(1) => Some(HOST_TO_DEVICE),
            Some(2) => Some(DEVICE_TO_HOST),
            Some(3) => Some("device to device"),
            _ => None,
        };
        Self {
            kind: role.kind(),
            call,
            kernel,
            grid,
            block,
            shared_bytes: values.size("shared"),
            direction,
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.kernel.as_deref().unwrap_or(self.call)
    }
}

/// The bytes that a call copies, sets or allocates. An array's extent counts elements of unknown size.
pub(super) fn bytes(values: &Values<'_>) -> Option<u64> {
    let has_array = ["from_array", "to_array"]
        .iter()
        .any(|name| values.number(name).is_some_and(|array| array != 0))
        || ["from_type", "to_type"].iter().any(|name| values.number(name) == Some(ARRAY_OPERAND));
    let mut factors = ["rows", "layers", "element"].into_iter();
    factors.try_fold(values.size("bytes").filter(|_| !has_array)?, |bytes, name| {
        bytes.checked_mul(values.factor(name)?)
    })
}

/// Whether a copy or a memset has nothing to do. It then returns at once, and waits for nothing.
pub(super) fn is_empty(values: &Values<'_>) -> bool {
    ["bytes", "rows", "layers"].iter().any(|name| values.number(name) == Some(0))
}

/// The names of kernels, by process and handle.
#[derive(Default)]
pub(super) struct Names(FxHashMap<(usize, i64), Arc<str>>);

impl Names {
    /// Notes a call that gives a kernel a handle.
    pub(super) fn learn(
        &mut self,
        run: &Run,
        process: usize,
        entry: &Values<'_>,
        exit: &Values<'_>,
    ) {
        let like = entry.number("like").and_then(|like| self.0.get(&(process, like)).cloned());
        let name = like.or_else(|| stated(run, &run.nodes[run.processes[process].node], entry));
        if let Some((handle, name)) = entry.number("handle").or(exit.number("handle")).zip(name) {
            self.0.insert((process, handle), name);
        }
    }

    /// The kernel that a launch from `stack` means. Failing all else, it goes by its handle.
    pub(super) fn of(
        &self,
        run: &Run,
        process: usize,
        values: &Values<'_>,
        stack: Option<u32>,
    ) -> Result<Arc<str>, Arc<str>> {
        let (handle, node) = (values.number("handle"), &run.nodes[run.processes[process].node]);
        let from_stub = || {
            let mut callers = run.locations_of(stack).take(3).flat_map(|location| &location.frames);
            callers
                .find(|frame| frame.function.contains(STUB))
                .map(|frame| without_stub(&frame.function))
        };
        let learnt = handle.and_then(|handle| self.0.get(&(process, handle)).cloned());
        learnt.or_else(|| stated(run, node, values)).or_else(from_stub).ok_or_else(|| {
            let place =
                run.locations_of(values.stack(node, "kernel")).next().map(|place| place.function());
            match place.filter(|place| !place.starts_with('[')) {
                Some(place) => format!("kernel at {place}").into(),
                None => format!("kernel {:#x}", handle.unwrap_or_default()).into(),
            }
        })
    }
}

/// The name that a call passes as text, or as a pointer to a symbol.
fn stated(run: &Run, node: &Node, values: &Values<'_>) -> Option<Arc<str>> {
    let text = values.text("name").filter(|text| !text.is_empty()).map(Arc::from);
    text.or_else(|| {
        let symbol = run.locations_of(values.stack(node, "kernel")).next()?.function();
        (!symbol.starts_with('[') && !symbol.contains("+0x")).then(|| without_stub(symbol))
    })
}

fn without_stub(name: &Arc<str>) -> Arc<str> {
    if name.contains(STUB) { name.replacen(STUB, "", 1).into() } else { name.clone() }
}
