//! Why a recording cannot be opened or selected from.

use std::io;
use std::path::PathBuf;

use crate::decode::SessionError;
use crate::recording;

/// Why a recording could not be opened or selected from. Its text names the file and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(pub(super) Failure);

/// The engine's errors, which are free to change.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Recording(#[from] recording::Error),
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("{} has no times to select by; {remedy}", path.display())]
    NoClock { path: PathBuf, remedy: &'static str },
}

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read, or a temporary one written.
    Io(io::ErrorKind),
    /// The input is no recording, is damaged beyond use, or is past a limit.
    BadInput,
    /// One of the [`Options`](super::Options) names a file or folder that cannot be used.
    BadOption,
    /// The process may not have enough address space.
    NoMemory,
    /// Times were asked of a trace that has none.
    NoClock,
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Failure::Recording(error) | Failure::Session(SessionError::Cache(error)) => match error {
                recording::Error::Io { cause, .. } | recording::Error::Spool { cause, .. } => {
                    ErrorKind::Io(cause.kind())
                }
                _ => ErrorKind::BadInput,
            },
            Failure::Session(SessionError::Search(_)) => ErrorKind::BadOption,
            Failure::Session(SessionError::NoAddressSpace) => ErrorKind::NoMemory,
            Failure::NoClock { .. } => ErrorKind::NoClock,
        }
    }
}
