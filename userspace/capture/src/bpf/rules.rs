//! Loads a file's unwind rules into the kernel, as the B-tree that `bpf/shared.h` describes.

use std::ops::Range;

use bprof_binary::unwind::{Row, Rule};
use bprof_recording::ModuleId;
use libbpf_rs::{MapCore, MapFlags};

use super::{Bpf, bytes_of, types};

const FAN_OUT: usize = types::limits::ROWS_PER_NODE.0 as usize;

impl Bpf {
    pub(crate) fn load_rules(&self, file: ModuleId, rows: &[Row]) -> libbpf_rs::Result<()> {
        let height = (rows.len().max(2) - 1).ilog(FAN_OUT) + 1;
        // The root goes last, so that a walk never meets half a tree.
        for level in (0..height).rev() {
            let rows_per_entry = FAN_OUT.pow(height - 1 - level);
            for (index, rows) in rows.chunks(rows_per_entry * FAN_OUT).enumerate() {
                let mut node = types::rule_node {
                    is_leaf: (rows_per_entry == 1).into(),
                    starts: [u32::MAX; FAN_OUT],
                    ..Default::default()
                };
                for (entry, row) in rows.iter().step_by(rows_per_entry).enumerate() {
                    node.starts[entry] = row.start;
                    node.rules[entry] = encode(row.rule);
                }
                let key = types::rule_key { file: file.0, level, index: index as u32 };
                self.maps().rules.update(bytes_of(&key), bytes_of(&node), MapFlags::ANY)?;
            }
        }
        Ok(())
    }

    /// Says that the mapping at `addresses` of a process holds `file` from `offset` on.
    pub(crate) fn set_code_origin(
        &self,
        (pid, initial_sp): (u32, u64),
        addresses: &Range<u64>,
        (file, offset): (ModuleId, u64),
    ) -> libbpf_rs::Result<()> {
        let Range { start, end } = *addresses;
        let key = types::moved_code_key { pid: pid.into(), initial_sp, start, end };
        let origin = types::code_origin { offset, file: file.0.into() };
        self.maps().moved_code.update(bytes_of(&key), bytes_of(&origin), MapFlags::ANY)
    }
}

fn encode(rule: Rule) -> types::rule {
    types::rule {
        offset: rule.offset,
        bp_words: rule.bp.words,
        bx_words: rule.bx.words,
        kind: rule.kind as u8,
        reg: rule.register,
        extra: rule.extra,
        saved_at: rule.bp.base as u8 | (rule.bx.base as u8) << 4,
    }
}
