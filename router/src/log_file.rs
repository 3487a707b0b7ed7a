//! The call log's file, which gives way to a new one when it is full.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use skillway_calllog::numbered;
use skillway_pipeline::config::LogConfig;

pub(crate) struct LogFile {
    path: PathBuf,
    file: File,
    max_bytes: u64,
    keep: u64,
    /// After a start or a failed write, the file may end in the middle of a line.
    may_be_torn: bool,
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().mode(0o600).create(true).append(true).open(path)
}

impl LogFile {
    /// Appends to a file that only its owner can read.
    pub(crate) fn open(path: &Path, config: &LogConfig) -> io::Result<Self> {
        let max_bytes = config.max_mb.map_or(256, |mb| mb.0) << 20;
        let keep = config.keep.map_or(4, |files| files.0);
        Ok(Self { path: path.into(), file: open(path)?, max_bytes, keep, may_be_torn: true })
    }

    fn ends_within_a_line(&self) -> io::Result<bool> {
        let metadata = self.file.metadata()?;
        let Some(end) = metadata.len().checked_sub(1).filter(|_| metadata.is_file()) else {
            return Ok(false);
        };
        let mut last = [0];
        File::open(&self.path)?.read_exact_at(&mut last, end)?;
        Ok(last != *b"\n")
    }

    fn rotate_if_due(&mut self) -> io::Result<()> {
        let ours = self.file.metadata()?;
        // Another router, or logrotate, may have moved it.
        let is_in_place = self.path.metadata().is_ok_and(|named| named.ino() == ours.ino());
        if !ours.is_file() || (is_in_place && ours.len() < self.max_bytes) {
            return Ok(());
        }
        for age in (0..self.keep).rev().filter(|_| is_in_place) {
            match std::fs::rename(numbered(&self.path, age), numbered(&self.path, age + 1)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.file = open(&self.path)?;
        Ok(())
    }
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.rotate_if_due()?;
        if std::mem::replace(&mut self.may_be_torn, true)
            && self.ends_within_a_line().unwrap_or(false)
        {
            self.file.write_all(b"\n")?;
        }
        self.file.write_all(bytes)?;
        self.may_be_torn = false;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
