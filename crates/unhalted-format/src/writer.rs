//! Writes a recording. Frames are only appended, so whatever has been written can be read at any time.

use crate::chunk::Chunk;
use crate::frame::{FrameEncoder, FrameKind, encode_preamble};
use crate::output::{IfExists, OutputFile, Visibility};
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use unhalted_model::{Closing, Description, Error, Result, TimeRange, Timestamp};

/// The description is repeated this often, so that the file stays readable if the first copy is damaged.
const CHUNKS_BETWEEN_DESCRIPTIONS: u64 = 256;

/// A recording that is being written.
pub struct Writer {
    file: OutputFile,
    encoder: FrameEncoder,
    description_frame: Vec<u8>,
    chunk_count: u64,
    byte_count: u64,
    end: Timestamp,
}

fn get_policy(overwrite: bool) -> IfExists {
    if overwrite { IfExists::ReplaceRecording } else { IfExists::Refuse }
}

impl Writer {
    /// Creates a file at `path` that only its owner can read. An existing file is replaced only if `overwrite` is set.
    pub fn create(path: &Path, overwrite: bool, description: &Description) -> Result<Self> {
        let mut writer = Self::create_unpublished(path, overwrite, description)?;
        writer.publish()?;
        Ok(writer)
    }

    /// Fails as [`Self::create`] would because of what `path` holds, and changes nothing.
    pub fn check_path(path: &Path, overwrite: bool) -> Result<()> {
        OutputFile::check_path(path, get_policy(overwrite), Visibility::Private)
    }

    /// As [`Self::create`], but an existing file stays until [`Self::publish`].
    pub fn create_unpublished(path: &Path, overwrite: bool, description: &Description) -> Result<Self> {
        let mut writer = Self {
            file: OutputFile::create(path, get_policy(overwrite), Visibility::Private)?,
            encoder: FrameEncoder::default(),
            description_frame: Vec::new(),
            chunk_count: 0,
            byte_count: 0,
            end: Timestamp(description.start_monotonic_ns),
        };
        writer.description_frame = writer.encode_json_frame(FrameKind::Description, description)?;
        let start = [encode_preamble(), writer.description_frame.clone()].concat();
        writer.write(&start).inspect_err(|_| writer.discard())?;
        Ok(writer)
    }

    /// Appends the next chunk.
    pub fn append(&mut self, chunk: &Chunk) -> Result<()> {
        let frame = self.encoder.encode_chunk(chunk).map_err(|error| self.wrap_write_error(error))?;
        self.append_frame(&frame, chunk.time.end)
    }

    /// Appends the already encoded `frame` of a chunk that ends at `end`.
    #[doc(hidden)]
    pub fn append_frame(&mut self, frame: &[u8], end: Timestamp) -> Result<()> {
        self.write(frame)?;
        self.chunk_count += 1;
        self.end = end;
        if self.chunk_count % CHUNKS_BETWEEN_DESCRIPTIONS == 1 {
            self.write(&self.description_frame.clone())?;
        }
        Ok(())
    }

    /// Marks the recording as complete. `closing` has its cost and losses, if they are known.
    pub fn close(&mut self, closing: Option<&Closing>) -> Result<()> {
        let frame = self.encode_json_frame(FrameKind::Closing, &closing)?;
        self.write(&frame)
    }

    /// Replaces the previous file at its path, if there is one.
    pub fn publish(&mut self) -> Result<()> {
        self.file.publish()
    }

    /// Renames the file to `name` in its directory.
    #[doc(hidden)]
    pub fn rename(&mut self, name: &OsStr) -> Result<()> {
        self.file.rename(name)
    }

    /// Removes the file of a recording that failed to start.
    pub fn discard(&self) {
        self.file.discard();
    }

    /// Returns the number of bytes written so far.
    pub fn bytes(&self) -> u64 {
        self.byte_count
    }

    fn encode_json_frame(&mut self, kind: FrameKind, value: &impl serde::Serialize) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(value).map_err(|error| self.wrap_write_error(error.into()))?;
        let time = TimeRange::new(self.end, self.end);
        self.encoder.encode(kind, time, &json).map_err(|error| self.wrap_write_error(error))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.append(bytes)?;
        self.byte_count += bytes.len() as u64;
        Ok(())
    }

    fn wrap_write_error(&self, error: io::Error) -> Error {
        Error::Write { path: self.file.get_path().into(), error }
    }
}
