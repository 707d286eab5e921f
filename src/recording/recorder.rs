//! What made a recording.

/// The kind of tool that made a recording. It decides which options apply, and which advice can be followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recorder {
    #[default]
    Perf,
    /// Android's recorder, which writes a perf.data too.
    Simpleperf,
    /// A debugger that saved a CoreSight snapshot.
    Debugger,
    Lldb,
    /// Anything that leaves only the bytes of a trace buffer.
    Raw,
}

impl Recorder {
    /// Whether records say where code lies. If not, images do.
    pub fn records_maps(self) -> bool {
        matches!(self, Recorder::Perf | Recorder::Simpleperf)
    }
}
