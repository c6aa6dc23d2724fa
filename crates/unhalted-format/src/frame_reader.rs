//! Reads the frames of a file. After damage, it searches for the next header whose checksum matches.

use crate::frame::{FrameHeader, HEADER_BYTES, MARKER, MAX_CONTENT_BYTES, PREAMBLE_BYTES, SIGNATURE, VERSION};
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use unhalted_model::{Error, Result};

const SEARCH_WINDOW_BYTES: u64 = 1 << 16;

#[derive(Debug)]
pub struct FrameReader {
    pub path: PathBuf,
    pub version: u32,
    /// The size in bytes when the file was opened.
    pub file_size: u64,
    file: File,
}

pub struct Frame {
    /// The byte offset of the frame's header in the file.
    pub offset: u64,
    pub header: FrameHeader,
}

impl FrameReader {
    /// Opens `path`, and checks its signature and its format version.
    pub fn open(path: &Path) -> Result<Self> {
        let wrap_error = |error| Error::Read { path: path.into(), error };
        // Without the flag, opening a pipe that has no writer would block.
        let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(path).map_err(wrap_error)?;
        let metadata = file.metadata().map_err(wrap_error)?;
        let mut reader = Self { path: path.into(), version: 0, file_size: metadata.len(), file };
        if !metadata.is_file() {
            return Err(reader.create_error("is not a regular file, which a recording must be"));
        }
        match reader.read_version(0) {
            Some(version @ 1..=VERSION) => reader.version = version,
            Some(0) => return Err(reader.create_error("is damaged: its format version is 0")),
            Some(version) => {
                let problem =
                    format!("has format version {version}, and this unhalted reads up to {VERSION}; upgrade it");
                return Err(reader.create_error(problem));
            }
            None if reader.file_size == 0 => return Err(reader.create_error("is empty")),
            None => return Err(reader.create_error("is not an unhalted recording")),
        }
        Ok(reader)
    }

    pub fn create_error(&self, problem: impl Into<String>) -> Error {
        Error::BadRecording { path: self.path.clone(), problem: problem.into() }
    }

    /// Returns the format version if a preamble starts at `offset`.
    pub fn read_version(&self, offset: u64) -> Option<u32> {
        let mut preamble = [0; PREAMBLE_BYTES as usize];
        self.read_at(&mut preamble, offset).ok()?;
        Some(u32::from_le_bytes(preamble.strip_prefix(SIGNATURE)?.try_into().ok()?))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(|error| Error::Read { path: self.path.clone(), error })
    }

    /// Returns the frame at `offset`, if an intact header is there.
    pub fn read_frame(&self, offset: u64) -> Result<Option<Frame>> {
        let mut bytes = [0; HEADER_BYTES];
        self.read_at(&mut bytes, offset)?;
        let Some(header) = FrameHeader::parse(&bytes) else { return Ok(None) };
        let size = header.compressed_size.max(header.content_size);
        // Incompressible content grows slightly.
        if size > MAX_CONTENT_BYTES + (MAX_CONTENT_BYTES >> 6) {
            let limit_mib = MAX_CONTENT_BYTES >> 20;
            return Err(self.create_error(format!("claims a chunk of {size} bytes; the limit is {limit_mib} MiB")));
        }
        Ok(Some(Frame { offset, header }))
    }

    /// Returns the first complete frame with an intact header at or after `offset`, and advances `offset` past it.
    pub fn find_next_frame(&self, offset: &mut u64) -> Result<Option<Frame>> {
        while *offset + HEADER_BYTES as u64 <= self.file_size {
            if let Some(frame) = self.read_frame(*offset)? {
                *offset += frame.header.get_frame_size();
                return Ok((*offset <= self.file_size).then_some(frame));
            }
            let mut window = vec![0; (self.file_size - *offset).min(SEARCH_WINDOW_BYTES) as usize];
            self.read_at(&mut window, *offset)?;
            let is_header = |start: &usize| *start > 0 && FrameHeader::parse(&window[*start..]).is_some();
            let header_start = memchr::memmem::find_iter(&window, MARKER).find(is_header);
            *offset += header_start.unwrap_or(window.len() - HEADER_BYTES + 1) as u64;
        }
        Ok(None)
    }

    /// Returns the decompressed content of `frame`; `None` if it is damaged.
    pub fn read_content(&self, frame: &Frame) -> Result<Option<Vec<u8>>> {
        let mut compressed = vec![0; frame.header.compressed_size];
        self.read_at(&mut compressed, frame.offset + HEADER_BYTES as u64)?;
        Ok(frame.header.decompress(&compressed))
    }
}
