//! The call log's file, which gives way to a new one when it is full.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use skillway_calllog::numbered;
use skillway_pipeline::config::LogConfig;

pub(crate) struct LogFile {
    path: PathBuf,
    file: File,
    max_bytes: u64,
    keep: u64,
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().mode(0o600).create(true).append(true).open(path)
}

impl LogFile {
    /// Appends to a file that only its owner can read.
    pub(crate) fn open(path: &Path, config: &LogConfig) -> io::Result<Self> {
        let max_bytes = config.max_mb.map_or(256, |mb| mb.0) << 20;
        let keep = config.keep.map_or(4, |files| files.0);
        Ok(Self { path: path.into(), file: open(path)?, max_bytes, keep })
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
        self.file.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
