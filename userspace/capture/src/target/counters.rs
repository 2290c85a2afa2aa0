//! The counters of the perf events that were asked for. Like timers, they belong to threads and are inherited.

use std::fs::File;
use std::io::Read;
use std::os::fd::BorrowedFd;

use bprof_recording as recording;
use libbpf_rs::libbpf_sys as sys;

use super::perf;
use crate::PerfEvent;
use crate::counting::Encoding;

/// One page fault in so many is sampled. It is prime, so as not to keep step with a program.
const FAULT_PERIOD: u64 = 53;

pub(crate) struct Counters<'a> {
    program: BorrowedFd<'a>,
    period_ns: u64,
    /// Each with its counters.
    events: Vec<(PerfEvent, Vec<File>)>,
}

impl<'a> Counters<'a> {
    /// Each event is sampled about once in `period_ns`, unless it is a software event.
    pub(crate) fn new(events: &[PerfEvent], program: BorrowedFd<'a>, period_ns: u64) -> Self {
        Self {
            program,
            period_ns,
            events: events.iter().map(|event| (event.clone(), Vec::new())).collect(),
        }
    }

    /// An event that cannot be counted on one thread is given up for all.
    pub(super) fn give(&mut self, tid: u32, at_exec: bool) {
        for (index, (event, open)) in self.events.iter_mut().enumerate() {
            let Ok(encoding) = &event.encoding else { continue };
            let mut attributes = sampled(encoding, self.period_ns);
            // Unlike a cookie, this is inherited.
            attributes.sig_data = index as u64;
            let opened = perf::open(attributes, tid, at_exec)
                .and_then(|counter| perf::start(counter, self.program, at_exec));
            match opened.map_err(|error| (error.raw_os_error(), error)) {
                Ok(counter) => open.push(counter.into()),
                Err((Some(libc::ESRCH), _)) => {}
                Err((code, error)) => {
                    open.clear();
                    event.encoding = Err(match code {
                        Some(libc::ENOENT | libc::ENODEV) => "this machine has no hardware counter for it, as many virtual machines have none".into(),
                        _ => format!("the kernel cannot sample it on a thread ({error})"),
                    });
                }
            }
        }
    }

    /// The totals so far, with those of all that inherited a counter.
    pub(crate) fn read(&self) -> Vec<recording::PerfEvent> {
        let totals = self.events.iter().map(|(event, open)| {
            let mut sums = [0u64; 3];
            for mut counter in open {
                let mut bytes = [0; 24];
                counter.read_exact(&mut bytes).ok();
                sums.iter_mut()
                    .zip(bytes.as_chunks().0)
                    .for_each(|(sum, word)| *sum += u64::from_ne_bytes(*word));
            }
            let ([total, enabled_ns, running_ns], problem) =
                (sums, event.encoding.clone().err().unwrap_or_default());
            recording::PerfEvent {
                name: event.name.clone(),
                problem,
                total,
                enabled_ns,
                running_ns,
            }
        });
        totals.collect()
    }
}

/// Software events come in bursts, which the kernel's search for a period would put in the wrong place.
fn sampled(encoding: &Encoding, period_ns: u64) -> sys::perf_event_attr {
    let software =
        (encoding.kind == sys::PERF_TYPE_SOFTWARE).then_some(match encoding.config[0] as u32 {
            sys::PERF_COUNT_SW_CPU_CLOCK | sys::PERF_COUNT_SW_TASK_CLOCK => period_ns,
            sys::PERF_COUNT_SW_PAGE_FAULTS | sys::PERF_COUNT_SW_PAGE_FAULTS_MIN => FAULT_PERIOD,
            _ => 1,
        });
    let (mut attributes, period) = (encoding.attributes(), encoding.period.or(software));
    attributes.set_freq(period.is_none().into());
    attributes.__bindgen_anon_1.sample_period = period.unwrap_or(1_000_000_000 / period_ns);
    attributes.read_format =
        (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attributes
}
