//! Renderers of the commonest lines, which copy text that was rendered once.

pub mod backlog;
pub mod branches;
pub mod call_ret;
pub mod copy;
pub mod tails;
