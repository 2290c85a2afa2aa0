//! The framing: a magic number and a version, then compressed and checksummed chunks.

mod cost;

use std::io::{self, Read, Write};

use prost::Message;

use crate::Chunk;
use cost::Cost;

/// The name of the recording in an output folder.
pub const FILE_NAME: &str = "recording.bprof";
/// The version that is written. It changes only when an older reader would misread the file.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: [u8; 8] = *b"\x89BPROF\r\n";
/// The profiler ends a chunk long before this size, which bounds a reader's memory.
const MAX_CHUNK_BYTES: u64 = 128 << 20;
/// The same for the chunk once it is decoded. A full ring buffer of 64 MiB makes one of about half this.
const MAX_DECODED_BYTES: u64 = 192 << 20;
/// These two keep a small file from taking much memory. One is the most that a stored byte may
/// inflate to, and the other the most memory that it may make a reader keep. A chunk that
/// compresses better than that is padded.
const MAX_EXPANSION: u64 = 200;
const KEPT_PER_BYTE: u64 = 256;
const SKIPPABLE_FRAME: u32 = 0x184d_2a50;
const COMPRESSION_LEVEL: i32 = 1;

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is something else.
    #[error("it is not a bpftrace-prof recording; give the folder that a profiling run wrote")]
    NotARecording,
    /// No profiler wrote it.
    #[error(
        "its records are over the limit on memory for a file of this size; it was altered, so use the original"
    )]
    OverLimit,
    /// The file is from a later release.
    #[error(
        "it has format version {0}, and this bpftrace-prof reads up to {FORMAT_VERSION}; install a newer one"
    )]
    TooNew(u32),
}

/// The memory that readers may still keep, in bytes. Each stored byte adds to it, and each record takes from it.
#[derive(Clone, Copy, Debug)]
pub struct Allowance(u64);

/// What any recording may take, however small it is.
impl Default for Allowance {
    fn default() -> Self {
        Self(64 << 20)
    }
}

impl Allowance {
    fn after(self, stored: u64, cost: Cost) -> Option<Self> {
        (self.0 + stored * KEPT_PER_BYTE).checked_sub(cost.kept).map(Self)
    }
}

/// Appends chunks to a recording.
pub struct Writer<W> {
    output: W,
    compressor: zstd::bulk::Compressor<'static>,
    written: u64,
    /// It starts at nothing, since the recordings of a run share the reader's.
    allowance: Allowance,
}

impl<W: Write> Writer<W> {
    /// Starts a recording.
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            output,
            written: MAGIC.len() as u64 + 4,
            allowance: Allowance(0),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
        })
    }

    /// Appends a chunk, and hands it to the operating system.
    pub fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        if chunk.encoded_len() as u64 > MAX_CHUNK_BYTES {
            return Err(io::Error::other(
                "one second of the recording is over the limit of 128 MiB",
            ));
        }
        let encoded = chunk.encode_to_vec();
        let mut body = self.compressor.compress(&encoded)?;
        let cost = Cost::of(&encoded, MAX_DECODED_BYTES);
        let least = (encoded.len() as u64)
            .div_ceil(MAX_EXPANSION)
            .max(cost.kept.saturating_sub(self.allowance.0).div_ceil(KEPT_PER_BYTE));
        if let Some(lacking @ 1..) = (least as usize).checked_sub(body.len()) {
            body.extend([SKIPPABLE_FRAME, lacking as u32].map(u32::to_le_bytes).as_flattened());
            body.resize(body.len() + lacking, 0);
        }
        self.allowance = self.allowance.after(body.len() as u64, cost).unwrap_or(Allowance(0));
        let (len, checksum) = (body.len() as u32, crc32fast::hash(&body));
        self.output
            .write_all(&[&len.to_le_bytes()[..], &checksum.to_le_bytes(), &body].concat())?;
        self.written += 8 + u64::from(len);
        self.output.flush()
    }

    /// The bytes so far.
    pub fn written(&self) -> u64 {
        self.written
    }
}

/// How a recording ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With the chunk that the profiler wrote last.
    Finished,
    /// Before that chunk: the profiler was killed or is still running, or the file was truncated.
    CutShort,
    /// At a chunk that fails its checksum or does not decode.
    Damaged,
}

/// Reads a recording one chunk at a time.
pub struct Reader<R> {
    input: R,
    ending: Ending,
    /// The readers of one run hand it on, so that many small files take no more than one would.
    pub allowance: Allowance,
}

impl<R: Read> Reader<R> {
    /// Checks that `input` is a recording of a known version.
    pub fn new(mut input: R) -> Result<Self, Error> {
        let start = read_up_to(&mut input, 12)?;
        let version = start.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok());
        match version.map(u32::from_le_bytes) {
            None | Some(0) => Err(Error::NotARecording),
            Some(version) if version > FORMAT_VERSION => Err(Error::TooNew(version)),
            Some(_) => {
                Ok(Self { input, ending: Ending::CutShort, allowance: Allowance::default() })
            }
        }
    }

    /// The next whole chunk. After `None`, [`Self::ending`] says why there is no other.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        let Ok(frame) = <[u8; 8]>::try_from(read_up_to(&mut self.input, 8)?) else {
            return Ok(None);
        };
        let frame = u64::from_le_bytes(frame);
        let (len, checksum) = (frame & 0xffff_ffff, (frame >> 32) as u32);
        let body = read_up_to(&mut self.input, len.min(MAX_CHUNK_BYTES))?;
        if (body.len() as u64) < len && len <= MAX_CHUNK_BYTES {
            return Ok(None);
        }
        let chunk = (len > 0 && crc32fast::hash(&body) == checksum)
            .then(|| decode(&body, &mut self.allowance))
            .transpose()?
            .flatten();
        match &chunk {
            None => self.ending = Ending::Damaged,
            Some(chunk) if chunk.progress.is_some_and(|progress| progress.finished) => {
                self.ending = Ending::Finished;
            }
            Some(_) => {}
        }
        Ok(chunk)
    }

    /// How the recording ended.
    pub fn ending(&self) -> Ending {
        self.ending
    }
}

/// Gives `None` if it is damaged.
fn decode(body: &[u8], allowance: &mut Allowance) -> Result<Option<Chunk>, Error> {
    let Ok(Some(size)) = zstd::zstd_safe::get_frame_content_size(body) else { return Ok(None) };
    if size > MAX_CHUNK_BYTES.min(body.len() as u64 * MAX_EXPANSION) {
        return Err(Error::OverLimit);
    }
    let Ok(encoded) = zstd::bulk::decompress(body, size as usize) else { return Ok(None) };
    let cost = Cost::of(&encoded, MAX_DECODED_BYTES);
    let left = allowance.after(body.len() as u64, cost);
    *allowance = left.filter(|_| cost.decoded <= MAX_DECODED_BYTES).ok_or(Error::OverLimit)?;
    Ok(Chunk::decode(encoded.as_slice()).ok())
}

fn read_up_to(input: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    input.take(len).read_to_end(&mut data)?;
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, Call, CallKind, Completeness, FunctionId, Nanos, Progress, Sample};
    use crate::{StackId, ThreadId};

    const SAMPLE: Sample =
        Sample { time: Nanos(900), stack: StackId(7), completeness: Completeness::TooDeep };
    const CALL: Call<'_> = Call {
        time: Nanos(5),
        kind: CallKind::Exit,
        function: FunctionId(300),
        frame: 0x7fff_0000_1000,
        values: &[-1, i64::MIN, 3],
    };

    /// Three chunks, and the length of the file after each.
    fn recording() -> (Vec<u8>, Vec<usize>) {
        let mut writer = Writer::new(Vec::new()).unwrap();
        let mut builder = Builder::default();
        let mut ends = Vec::new();
        for finished in [false, false, true] {
            builder.sample(ThreadId(4), SAMPLE);
            builder.sample(ThreadId(4), Sample { time: Nanos(100), ..SAMPLE });
            builder.call(ThreadId(4), CALL);
            builder.call(ThreadId(4), Call { frame: 8, values: &[], ..CALL });
            builder.records().progress = Some(Progress { finished, ..Progress::default() });
            writer.write(&builder.take()).unwrap();
            ends.push(writer.output.len());
        }
        (writer.output, ends)
    }

    fn read(bytes: &[u8]) -> (Vec<Chunk>, Ending) {
        let mut reader = Reader::new(bytes).unwrap();
        (std::iter::from_fn(|| reader.next_chunk().unwrap()).collect(), reader.ending())
    }

    #[test]
    fn events_come_back_as_written() {
        let (chunks, ending) = read(&recording().0);
        assert_eq!((chunks.len(), ending), (3, Ending::Finished));
        let samples: Vec<_> = chunks[2].samples[0].iter().collect();
        assert_eq!(samples, [SAMPLE, Sample { time: Nanos(100), ..SAMPLE }]);
        let calls: Vec<_> = chunks[2].calls[0].iter().collect();
        assert_eq!(calls, [CALL, Call { frame: 8, values: &[], ..CALL }]);
    }

    #[test]
    fn a_cut_at_any_byte_keeps_the_whole_chunks() {
        let (bytes, ends) = recording();
        for len in 12..bytes.len() {
            let (chunks, ending) = read(&bytes[..len]);
            assert_eq!(chunks.len(), ends.iter().filter(|&&end| end <= len).count());
            assert_eq!(ending, Ending::CutShort);
        }
    }

    #[test]
    fn a_flipped_bit_ends_the_recording_at_its_chunk() {
        let (bytes, ends) = recording();
        for position in ends[0]..ends[1] {
            let mut damaged = bytes.clone();
            damaged[position] ^= 0x10;
            let (chunks, ending) = read(&damaged);
            assert_eq!(chunks.len(), 1);
            assert_ne!(ending, Ending::Finished);
        }
    }

    #[test]
    fn a_bomb_is_refused_and_a_chunk_that_only_repeats_itself_is_not() {
        let mut writer = Writer::new(Vec::new()).unwrap();
        let repetitive = Chunk { strings: vec!["x".repeat(10 << 20)], ..Chunk::default() };
        writer.write(&repetitive).unwrap();
        assert!(read(&writer.output).0 == std::slice::from_ref(&repetitive));
        let body = zstd::bulk::compress(&repetitive.encode_to_vec(), 1).unwrap();
        let bomb = [
            &writer.output[..12],
            &(body.len() as u32).to_le_bytes(),
            &crc32fast::hash(&body).to_le_bytes(),
            &body,
        ]
        .concat();
        let mut many = Writer::new(Vec::new()).unwrap();
        many.write(&Chunk { strings: vec![String::new(); 4 << 20], ..Chunk::default() }).unwrap();
        for bytes in [bomb, many.output] {
            assert!(matches!(Reader::new(&bytes[..]).unwrap().next_chunk(), Err(Error::OverLimit)));
        }
    }

    fn field(tag: u32, content: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(tag, &content.to_vec(), &mut bytes);
        bytes
    }

    /// A recording of `count` such chunks, each padded only as far as the limit on inflating needs.
    fn barely_padded(encoded: &[u8], count: usize) -> Vec<u8> {
        let (mut body, padding) = (zstd::bulk::compress(encoded, 1).unwrap(), encoded.len() / 200);
        body.extend([SKIPPABLE_FRAME, padding as u32].map(u32::to_le_bytes).as_flattened());
        body.resize(body.len() + padding, 0);
        let frame = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
        let chunks = [frame.as_flattened(), &body].concat().repeat(count);
        [Writer::new(Vec::new()).unwrap().output, chunks].concat()
    }

    fn chunks_before_refusal(bytes: &[u8], allowance: &mut Allowance) -> Option<usize> {
        let mut reader = Reader { allowance: *allowance, ..Reader::new(bytes).unwrap() };
        for count in 0.. {
            match reader.next_chunk() {
                Ok(Some(_)) => *allowance = reader.allowance,
                Ok(None) => break,
                Err(_) => return Some(count),
            }
        }
        None
    }

    #[test]
    fn records_that_take_much_more_memory_than_bytes_are_refused_before_they_are_decoded() {
        let (zeros, empty) = (vec![0; 4 << 20], |tag| field(tag, &[]).repeat(2 << 20));
        for (kind, encoded) in [
            ("locations", field(5, &zeros)),
            ("locations, one by one", [5 << 3, 0].repeat(2 << 20)),
            ("stacks", field(7, &zeros)),
            ("numbers that are not kept", field(6, &zeros.repeat(8))),
            ("samples", field(14, &field(2, &zeros))),
            ("calls", field(15, &field(3, &zeros))),
            ("waits", field(17, &field(1, &field(2, &zeros)))),
            ("processes", empty(10)),
            (
                "processes after a field of a later release",
                [field(99, &[0xff]), empty(10)].concat(),
            ),
            ("arguments", field(10, &empty(4))),
            ("frames", field(9, &empty(2))),
            ("loops", field(22, &empty(3))),
            ("names of values", field(13, &field(4, &empty(1)))),
            ("settings", field(1, &empty(12))),
        ] {
            let bytes = barely_padded(&encoded, 1);
            assert_eq!(chunks_before_refusal(&bytes, &mut Allowance::default()), Some(0), "{kind}");
        }
    }

    #[test]
    fn chunks_and_files_share_one_allowance_which_the_writer_never_draws_on() {
        // Each chunk has 25.6 MB of locations in 0.5 KB, against an allowance of 67 MB.
        let chunk = Chunk { location_modules: vec![0; 100_000], ..Chunk::default() };
        let (two, mut shared) = (barely_padded(&chunk.encode_to_vec(), 2), Allowance::default());
        assert_eq!(chunks_before_refusal(&two, &mut shared), None);
        assert_eq!(chunks_before_refusal(&two, &mut shared), Some(0));

        let mut writer = Writer::new(Vec::new()).unwrap();
        (0..4).for_each(|_| writer.write(&chunk).unwrap());
        assert_eq!(chunks_before_refusal(&writer.output, &mut Allowance(0)), None);
    }

    #[test]
    fn other_files_and_later_versions_are_refused() {
        assert!(matches!(Reader::new(&b""[..]), Err(Error::NotARecording)));
        assert!(matches!(Reader::new(&b"PERFILE2 and so on"[..]), Err(Error::NotARecording)));
        assert!(matches!(Reader::new(&b"\x89BPROF\r\n\x09\0\0\0"[..]), Err(Error::TooNew(9))));
    }
}
