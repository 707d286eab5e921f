//! What can be wrong with a recording: errors end the reading, damage costs only a part.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::limits;

pub(super) const COPY_AGAIN: &str = "copy the file again if there is an intact one, or else record again";
pub(super) const RECORD_LESS: &str = "record less, or in several parts";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot copy {} to a temporary file: {cause}; set TMPDIR to a folder with room", path.display())]
    Spool { path: PathBuf, cause: io::Error },
    #[error("{}: {problem}; {remedy}", path.display())]
    Invalid { path: PathBuf, problem: String, remedy: &'static str },
    #[error("{0}")]
    Refused(Damage),
}

impl Error {
    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| Error::Io { path: path.to_owned(), cause }
    }

    pub(super) fn spool(path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| Error::Spool { path: path.to_owned(), cause }
    }

    pub(super) fn refused(file: &Path, offset: u64, problem: impl Into<String>, remedy: &'static str) -> Error {
        Error::Refused(Damage { file: file.to_owned(), offset, lost: problem.into(), remedy })
    }

    pub(super) fn past_limit(file: &Path, offset: u64, limit: impl fmt::Display, what: &str) -> Error {
        Error::refused(file, offset, format!("more than the limit of {limit} {what}"), RECORD_LESS)
    }
}

/// A part of a recording that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: PathBuf,
    pub offset: u64,
    /// What is wrong, and what that cost.
    pub lost: String,
    pub remedy: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, offset {:#x}: {}; {}", self.file.display(), self.offset, self.lost, self.remedy)
    }
}

/// Collects damage, in bounded memory.
pub(super) struct DamageLog {
    /// The file that is being read.
    pub file: PathBuf,
    reports: Vec<Damage>,
    total: usize,
}

impl DamageLog {
    pub fn new(file: &Path) -> DamageLog {
        DamageLog { file: file.to_owned(), reports: Vec::new(), total: 0 }
    }

    pub fn report(&mut self, offset: u64, lost: impl Into<String>) {
        self.report_with_remedy(offset, lost, COPY_AGAIN);
    }

    pub fn report_with_remedy(&mut self, offset: u64, lost: impl Into<String>, remedy: &'static str) {
        self.total += 1;
        if self.reports.len() <= limits::DAMAGE_REPORTS {
            self.reports.push(Damage { file: self.file.clone(), offset, lost: lost.into(), remedy });
        }
    }

    pub fn finish(mut self) -> Vec<Damage> {
        if self.total > self.reports.len() {
            let more = self.total - limits::DAMAGE_REPORTS;
            self.reports[limits::DAMAGE_REPORTS].lost = format!("the first of {more} more damaged places");
        }
        self.reports
    }
}
