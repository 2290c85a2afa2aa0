//! C library functions that the machine does itself. The real ones need a thread, or take locks.

use super::{ARGUMENTS, Machine, memory};

/// More than this is no accessor's work.
const MAX_COPY_BYTES: u64 = 16 << 20;
const MUTEX_BYTES: u64 = 40;

impl Machine<'_> {
    /// `None` if `name` is not one of them, and otherwise its result if it could be run.
    pub(super) fn call_library(&mut self, name: &str) -> Option<Option<u64>> {
        let [first, second, third, ..] = ARGUMENTS.map(|register| self.general[register.number()]);
        Some(match name {
            "malloc" => self.allocate(first),
            "calloc" => first.checked_mul(second).and_then(|bytes| self.allocate(bytes)),
            "memcpy" | "memmove" | "_intel_fast_memcpy" => {
                self.write_bytes(first, third, |machine, index| {
                    machine.load(second.checked_add(index)?, 1)
                })
            }
            "memset" | "_intel_fast_memset" => self.write_bytes(first, third, |_, _| Some(second)),
            "pthread_self" | "__errno_location" | "__tls_get_addr" => {
                Some(memory::THREAD_POINTER + 4096)
            }
            "pthread_equal" => Some((first == second).into()),
            "pthread_mutex_lock" | "pthread_mutex_trylock" => {
                let holder = first.wrapping_add(MUTEX_BYTES);
                self.memory.store(holder, self.holder_bytes, 0).map(|()| 0)
            }
            _ if name == "free" || name.starts_with("pthread_mutex") => Some(0),
            _ => return None,
        })
    }

    fn write_bytes(
        &mut self,
        to: u64,
        len: u64,
        byte: impl Fn(&mut Self, u64) -> Option<u64>,
    ) -> Option<u64> {
        self.steps += Some(len).filter(|&len| len <= MAX_COPY_BYTES)?;
        let bytes = (0..len)
            .map(|index| byte(self, index).map(|byte| byte as u8))
            .collect::<Option<Vec<_>>>()?;
        (0..)
            .zip(bytes)
            .try_for_each(|(index, byte)| self.store(to.checked_add(index)?, 1, byte.into()))?;
        Some(to)
    }
}
