//! The framing: a magic number and a version, then compressed and checksummed chunks.

use std::io::{self, Read, Write};

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use crate::Chunk;

/// The name of the recording in an output folder.
pub const FILE_NAME: &str = "recording.bprof";
/// The version that is written. It changes only when an older reader would misread the file.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: [u8; 8] = *b"\x89BPROF\r\n";
/// The profiler ends a chunk long before this size, which bounds a reader's memory.
const MAX_CHUNK_BYTES: u64 = 128 << 20;
/// These two keep a small file from taking much memory. A chunk that compresses better is padded.
const MAX_EXPANSION: usize = 200;
const MAX_RECORDS: usize = 1 << 21;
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
        "a chunk is over the limit of 128 MiB, 2 million records or 200 times its stored size; it was altered, so use the original"
    )]
    OverLimit,
    /// The file is from a later release.
    #[error(
        "it has format version {0}, and this bpftrace-prof reads up to {FORMAT_VERSION}; install a newer one"
    )]
    TooNew(u32),
}

/// Appends chunks to a recording.
pub struct Writer<W> {
    output: W,
    compressor: zstd::bulk::Compressor<'static>,
    written: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a recording.
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            output,
            written: MAGIC.len() as u64 + 4,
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
        if let Some(lacking @ 1..) = encoded.len().div_ceil(MAX_EXPANSION).checked_sub(body.len()) {
            body.extend([SKIPPABLE_FRAME, lacking as u32].map(u32::to_le_bytes).as_flattened());
            body.resize(body.len() + lacking, 0);
        }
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
}

impl<R: Read> Reader<R> {
    /// Checks that `input` is a recording of a known version.
    pub fn new(mut input: R) -> Result<Self, Error> {
        let start = read_up_to(&mut input, 12)?;
        let version = start.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok());
        match version.map(u32::from_le_bytes) {
            None | Some(0) => Err(Error::NotARecording),
            Some(version) if version > FORMAT_VERSION => Err(Error::TooNew(version)),
            Some(_) => Ok(Self { input, ending: Ending::CutShort }),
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
            .then(|| decode(&body))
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
fn decode(body: &[u8]) -> Result<Option<Chunk>, Error> {
    let Ok(Some(size)) = zstd::zstd_safe::get_frame_content_size(body) else { return Ok(None) };
    if size > MAX_CHUNK_BYTES.min((body.len() * MAX_EXPANSION) as u64) {
        return Err(Error::OverLimit);
    }
    let Ok(encoded) = zstd::bulk::decompress(body, size as usize) else { return Ok(None) };
    let mut rest = encoded.as_slice();
    let records = std::iter::from_fn(|| {
        let (tag, kind) = decode_key(&mut rest).ok()?;
        skip_field(kind, tag, &mut rest, DecodeContext::default()).ok()
    });
    if records.count() > MAX_RECORDS {
        Err(Error::OverLimit)
    } else {
        Ok(Chunk::decode(encoded.as_slice()).ok())
    }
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
        many.write(&Chunk { strings: vec![String::new(); MAX_RECORDS + 1], ..Chunk::default() })
            .unwrap();
        for bytes in [bomb, many.output] {
            assert!(matches!(Reader::new(&bytes[..]).unwrap().next_chunk(), Err(Error::OverLimit)));
        }
    }

    #[test]
    fn other_files_and_later_versions_are_refused() {
        assert!(matches!(Reader::new(&b""[..]), Err(Error::NotARecording)));
        assert!(matches!(Reader::new(&b"PERFILE2 and so on"[..]), Err(Error::NotARecording)));
        assert!(matches!(Reader::new(&b"\x89BPROF\r\n\x09\0\0\0"[..]), Err(Error::TooNew(9))));
    }
}
