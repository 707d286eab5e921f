//! What every command does about names that match nothing, and about having nothing to show.

use anyhow::{Result, ensure};

use super::input::Decoding;
use crate::cli::outcome::say;
use crate::decode::Session;
use crate::output::advice;
use crate::output::unmatched::Unmatched;

/// No item of a list matches anything.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoMatch(String);

/// Refuses a recording of samples alone. `need` ends the sentence "it has no trace".
pub fn require_trace(session: &Session, need: &str) -> Result<()> {
    let path = session.recording.path.display();
    ensure!(
        session.recording.trace.is_some(),
        "{path} has no trace{need}; {}, or see its samples with `unspool report`",
        advice::to_get_trace(&session.recording)
    );
    Ok(())
}

/// Says which names are left unmatched, and `why_empty` if there was nothing to show. Fails if a whole list is left.
pub fn report(unmatched: &Unmatched, why_empty: Option<String>) -> Result<(), NoMatch> {
    let is_news = |line: &String| why_empty.as_ref().is_none_or(|why| !why.contains(line));
    let mut lines: Vec<_> = unmatched.lists().iter().map(ToString::to_string).filter(is_news).collect();
    lines.extend(why_empty);
    let failure = lines.pop_if(|_| unmatched.lists().iter().any(|list| list.is_whole));
    lines.iter().for_each(say);
    failure.map_or(Ok(()), |message| Err(NoMatch(message)))
}

/// Like [`report`], after the decode of one recording and before an output file gets its name. A failure also says what
/// was lost, which may be why a name is unknown.
pub fn review(decoding: &Decoding, session: &Session, names: Unmatched, why_empty: Option<String>) -> Result<()> {
    Ok(report(&names.cross_off(session), why_empty).inspect_err(|_| _ = decoding.conclude(session))?)
}
