//! Chooses a vDSO for a recording that has no build ID for it, by trying those that the user has on the trace.

use std::path::PathBuf;

use unspool_flow::Cause;

use crate::decode::{Request, Session, SessionError};
use crate::dso::{Dso, Search};

/// Each trial is a decode, and nobody keeps the vDSOs of more kernels than this together by design.
const MOST_TRIALS: usize = 32;

impl Session {
    /// Decodes the trace, and returns whether it entered a vDSO that is not at hand, and how often it contradicted the code.
    fn try_code(&self) -> (bool, u64) {
        self.count(&Request::default());
        let (mut lacks_vdso, mut faults) = (false, 0);
        for (cause, gaps) in std::mem::take(&mut *self.health.lock()).gaps {
            match cause {
                Cause::NoCode { owner } => {
                    let dso = &self.machine.dsos()[owner as usize];
                    lacks_vdso |= dso.is_unknown_vdso();
                    faults += if dso.code().is_ok() { gaps.count } else { 0 };
                }
                Cause::Mismatch | Cause::EndlessLoop | Cause::UnknownInstruction => faults += gaps.count,
                _ => {}
            }
        }
        (lacks_vdso, faults)
    }

    /// The same session with each vDSO that the trace lacks, if `search` leads to one that it does not contradict.
    pub(in crate::decode) fn with_fitting_vdso(mut self, mut search: Search) -> Result<Session, SessionError> {
        let unknown = self.machine.dsos().iter().filter(|dso| dso.is_unknown_vdso());
        let candidates: Vec<Vec<PathBuf>> = unknown.map(Dso::vdso_candidates).filter(|all| !all.is_empty()).collect();
        if candidates.is_empty() {
            return Ok(self);
        }
        let (mut is_lacking, usual_faults) = self.try_code();
        // There is one for each word size.
        for candidates in candidates {
            for candidate in candidates.into_iter().take(if is_lacking { MOST_TRIALS } else { 0 }) {
                search.vdsos.push(candidate);
                self = Session::with_code(self.recording, search.clone(), self.tuning)?;
                let (lacks_more, faults) = self.try_code();
                if faults <= usual_faults {
                    is_lacking = lacks_more;
                    break;
                }
                search.unfit_vdsos.extend(search.vdsos.pop());
            }
        }
        Session::with_code(self.recording, search, self.tuning)
    }
}
