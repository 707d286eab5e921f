//! Writes perf.data as `perf record` does. It shares no code with the reader that it is used to test.

mod events;
mod features;
mod records;
mod writer;

pub use events::{Event, Events, Ring, flag};
pub use features::{Features, Host};
pub use records::{AUX_RAW_FORMAT, AUX_TRUNCATED, Direction, Mapping, Origin, Record, TaskId};
pub use writer::{Auxtrace, Preamble, TimeConversion, Writer};
