//! Why there is no code for a file, and what to do about it.

use std::fmt;
use std::path::PathBuf;

use crate::recording::BuildId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Found,
    Missing,
    Unreadable,
    Mismatch,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Found => "found",
            Self::Missing => "missing",
            Self::Unreadable => "unreadable",
            Self::Mismatch => "mismatch",
        })
    }
}

/// Why a file that exists was not used.
#[derive(Clone, Debug)]
pub(super) enum Rejection {
    Unreadable(String),
    Mismatch(String),
}

/// Where we looked, and what we found there.
#[derive(Clone, Debug, Default)]
pub(super) struct Attempts {
    pub absent: Vec<PathBuf>,
    pub rejected: Vec<(PathBuf, Rejection)>,
}

/// Displays as one line that starts with the name of the file.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(super) name: String,
    pub(super) build_id: Option<BuildId>,
    pub(super) attempts: Attempts,
    pub(super) remedy: &'static str,
}

impl Problem {
    pub fn status(&self) -> Status {
        let statuses = self.attempts.rejected.iter().map(|(_, rejection)| match rejection {
            Rejection::Unreadable(_) => Status::Unreadable,
            Rejection::Mismatch(_) => Status::Mismatch,
        });
        statuses.max().unwrap_or(Status::Missing)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        if let Some(build_id) = &self.build_id {
            write!(f, " (build ID {build_id})")?;
        }
        f.write_str(": ")?;
        for (path, Rejection::Unreadable(why) | Rejection::Mismatch(why)) in &self.attempts.rejected {
            write!(f, "{} {why}; ", path.display())?;
        }
        if !self.attempts.absent.is_empty() {
            let places: Vec<_> = self.attempts.absent.iter().map(|path| path.to_string_lossy()).collect();
            write!(f, "not found in {}; ", places.join(", "))?;
        }
        f.write_str(self.remedy)
    }
}

impl std::error::Error for Problem {}
