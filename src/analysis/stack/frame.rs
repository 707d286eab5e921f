//! The frames of a call stack, and the marks that lie among them.

use unspool_flow::Address;

use crate::analysis::functions::FunctionId;

/// A trap may return to its own instruction, to restart it, or to the one after.
const TRAP_SLACK: u64 = 4;

/// What put a frame on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    Call,
    SystemCall,
    /// An interrupt or an exception.
    Interrupt,
    /// The kernel ran a signal handler before it went on with the thread.
    Signal,
    /// The thread was sent elsewhere, and the address that it is to go on at lies on no stack. A signal's frame
    /// becomes this when its handler returns.
    Detour,
    /// Code ran that the trace does not show, and made an unknown number of frames.
    Unseen,
    /// A call whose return address is about to be overwritten.
    Retpoline,
    /// A mark: the function called `setjmp`, which returned to `back`.
    Checkpoint,
    /// A mark: the function has loaded the stack pointer. `back` is where it has jumped to since, if only to return.
    Switch,
    /// A mark: the function is one of several activations, and nothing tells which.
    Doubt,
    /// A mark at the bottom: the stack is one of several that were parked, which differ from here on.
    Resumed,
}

impl Opener {
    /// Whether the code above it is another activation than the code below.
    #[inline]
    pub fn begins_activation(self) -> bool {
        !matches!(self, Opener::Retpoline | Opener::Checkpoint | Opener::Switch | Opener::Doubt | Opener::Resumed)
    }

    /// Whether it counts towards the depth of a trace of calls.
    #[inline]
    pub fn is_level(self) -> bool {
        !matches!(self, Opener::Unseen | Opener::Checkpoint | Opener::Switch | Opener::Doubt | Opener::Resumed)
    }

    pub fn is_trap(self) -> bool {
        matches!(self, Opener::SystemCall | Opener::Interrupt)
    }
}

/// A caller that waits, or a mark in an activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    /// Where the caller goes on, if that is known.
    pub back: Address,
    /// [`FunctionId::NONE`] if only a stub had run since the frame below.
    pub caller: FunctionId,
    pub opener: Opener,
    /// How many of the frames below it may have ended. A stack has no more frames than this can count.
    pub doubted: u16,
}

impl StackFrame {
    /// An address in the caller's instruction. A call that never returns can be the last of its function.
    pub fn site(&self) -> Address {
        Address(self.back.0.wrapping_sub(u64::from(matches!(self.opener, Opener::Call | Opener::SystemCall))))
    }

    /// Whether the flow leaves this frame by going to `address`.
    pub fn resumes_at(&self, address: Address) -> bool {
        match self.opener {
            Opener::Call => self.back == address,
            Opener::SystemCall | Opener::Interrupt | Opener::Signal | Opener::Detour => {
                self.back.0.abs_diff(address.0) <= TRAP_SLACK
            }
            _ => false,
        }
    }

    /// Whether it stands for frames that are not known.
    pub fn is_unknown(&self) -> bool {
        self.doubted != 0 || self.opener == Opener::Resumed
    }
}

/// The frames that are not in doubt, innermost first. A doubt among doubted frames is one with them.
pub fn certain(frames: &[StackFrame]) -> impl Iterator<Item = &StackFrame> {
    let mut doubted = 0;
    frames.iter().rev().filter(move |frame| {
        let is_certain = doubted == 0;
        doubted = frame.doubted.max(doubted - u16::from(!is_certain));
        is_certain
    })
}

#[cfg(test)]
#[test]
fn a_frame_is_16_bytes() {
    assert_eq!(size_of::<StackFrame>(), 16);
}
