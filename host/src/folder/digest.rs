//! The build of a folder that is not told its own.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::{files, name_of};

/// Running skills and their workers write these, and replicas must agree whenever each is started.
const WRITTEN_WHILE_RUNNING: [&str; 12] = [
    "skills.lock",
    ".log",
    ".pyc",
    ".pid",
    ".tmp",
    "~",
    ".db",
    ".sqlite",
    ".sqlite3",
    "-journal",
    "-wal",
    "-shm",
];

/// Twelve hex digits that follow from the names and contents of the folder's files, wherever it lies.
pub fn digest_of_folder(root: &Path) -> io::Result<String> {
    let is_shipped =
        |path: &Path| !WRITTEN_WHILE_RUNNING.iter().any(|ending| name_of(path).ends_with(ending));
    let mut whole = Sha256::new();
    for path in files(root)?.into_iter().filter(|path| is_shipped(path)) {
        let content = digest_of_file(&path)
            .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        whole.update(path.strip_prefix(root).unwrap_or(&path).as_os_str().as_encoded_bytes());
        whole.update([0]);
        whole.update(content);
    }
    Ok(whole.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect())
}

fn digest_of_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = BufReader::new(File::open(path)?);
    let mut digest = Sha256::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        digest.update(piece);
        let length = piece.len();
        file.consume(length);
    }
    Ok(digest.finalize().to_vec())
}
