//! The source of code: what was mapped where, for whom, and when.

use std::ops::Range;
use std::sync::Arc;

use crate::{Address, Cause, Graphs, Isa, Offset, PlaceId, Ticks};

/// Fills a buffer with the code from an offset on, as far as there is any, and returns how many bytes that is.
type ReadCode = dyn Fn(Offset, &mut [u8]) -> usize + Send + Sync;

/// Where the bytes of a [`Region`] come from.
enum Text {
    /// A part of a file, and the offset of its first byte.
    Held(Arc<dyn AsRef<[u8]> + Send + Sync>, Offset),
    Read(Box<ReadCode>),
}

/// Bytes that are mapped as one piece and read as one instruction set.
#[non_exhaustive]
pub struct Region {
    text: Text,
    fences: Arc<[Range<Offset>]>,
    /// Where instructions may start. They may end beyond it.
    pub offsets: Range<Offset>,
    /// How the bytes read.
    pub isa: Isa,
    /// The caller's number for the file.
    pub owner: u32,
}

impl Region {
    /// The part `offsets` of the file `text`.
    pub fn new(text: Arc<dyn AsRef<[u8]> + Send + Sync>, offsets: Range<Offset>, isa: Isa, owner: u32) -> Region {
        Region { text: Text::Held(text, Offset(0)), fences: Arc::new([]), offsets, isa, owner }
    }

    /// A whole address space, whose bytes `read` copies into a buffer when they are needed. It returns how many there
    /// are. Bytes that it has once given must not change.
    #[doc(hidden)]
    pub fn read_by(read: impl Fn(Offset, &mut [u8]) -> usize + Send + Sync + 'static, isa: Isa) -> Region {
        let offsets = Offset(0)..Offset(u64::MAX);
        Region { text: Text::Read(Box::new(read)), fences: Arc::new([]), offsets, isa, owner: 0 }
    }

    /// Says that the text is only an excerpt of the file, from `start` on.
    pub fn excerpt_from(self, start: Offset) -> Region {
        let Text::Held(text, _) = self.text else { return self };
        Region { text: Text::Held(text, start), ..self }
    }

    /// Sets sorted, disjoint ranges that no block runs into and no link leads into, so that the [`Code`] is asked on
    /// each entry. Code that is patched while it runs has to be fenced.
    pub fn fenced(self, fences: Arc<[Range<Offset>]>) -> Region {
        Region { fences, ..self }
    }

    /// The bytes from `offset` on, if there are any.
    #[inline]
    pub fn code(&self, offset: Offset) -> Option<&[u8]> {
        let Text::Held(text, start) = &self.text else { return None };
        (**text).as_ref().get(usize::try_from(offset - *start).ok()?..).filter(|code| !code.is_empty())
    }

    /// As [`code`](Self::code), but a region that is [read by a function](Self::read_by) gives what fits in `buffer`.
    #[doc(hidden)]
    #[inline]
    pub fn read<'a>(&'a self, offset: Offset, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let Text::Read(read) = &self.text else { return self.code(offset) };
        let size = read(offset, buffer);
        buffer.get(..size).filter(|code| !code.is_empty())
    }

    /// The first fenced offset from `offset` on.
    pub(crate) fn next_fence(&self, offset: Offset) -> Offset {
        let fence = self.fences.get(self.fences.partition_point(|fence| fence.end <= offset));
        fence.map_or(Offset(u64::MAX), |fence| fence.start.max(offset))
    }
}

/// Who is running, and in which state of which address space. Only the [`Code`] knows what the numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scope {
    /// Passed on to the sink.
    pub task: u64,
    /// Equal generations have the same code at every address, in all that is decoded with one [`Graphs`].
    pub generation: u64,
    /// The time from which the code has to be asked again.
    pub until: Ticks,
    /// The code has to be asked again when the flow comes here. It must be fenced.
    pub watch: Address,
    /// The flow of a scope does not go on from that of one with another epoch, so the sink gets a gap between them.
    /// It may change only for [`Reason::Resumed`] and [`Reason::Watched`].
    pub epoch: u32,
    /// Passed on to the sink. Without time, it can say how the flow of several streams is to be merged.
    pub rank: u32,
}

impl Scope {
    /// The scope of a decoder that has not asked yet.
    pub const UNKNOWN: Scope = Scope::new(u64::MAX, u64::MAX, Ticks(0));

    /// A scope that watches no address.
    pub const fn new(task: u64, generation: u64, until: Ticks) -> Scope {
        Scope { task, generation, until, watch: Address(u64::MAX), epoch: 0, rank: 0 }
    }
}

/// Why a decoder asks for the scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The flow is picked up after a stretch that was not traced, or the trace names another context.
    Resumed,
    /// The trace restates the state of a flow that goes on.
    Restated,
    /// The time has reached [`Scope::until`].
    Expired,
    /// The flow has reached [`Scope::watch`].
    Watched,
    /// The flow has reached this address, for which the scope has no certain code.
    Missed(Address),
}

/// What the trace tells about who is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceContext {
    /// How far into its stream the decoder is.
    pub position: u64,
    /// The thread, where the trace names one.
    pub context: Option<u32>,
    /// Whether a virtual machine is running.
    pub guest: bool,
    /// Which of several physical address spaces is in use, where memory depends on the security state.
    pub world: u8,
}

/// Tells a decoder what code there is.
///
/// Answers must depend on the arguments alone, so that a decode gives the same flow wherever it starts.
pub trait Code {
    /// The scope that follows `current` at `time`.
    fn scope(&mut self, current: &Scope, reason: Reason, time: Ticks, context: &TraceContext) -> Scope;

    /// The graph that holds `address`, or why there is none.
    fn place(&mut self, scope: &Scope, address: Address, isa: Isa) -> Result<PlaceId, Cause>;

    /// Where the trace has no time to tell which of several scopes holds, fails if `address` speaks against this one
    /// or has different code in them. It reads no code, and succeeds wherever the scope is certain.
    fn confirm(&mut self, _scope: &Scope, _address: Address) -> Result<(), Cause> {
        Ok(())
    }

    /// Whether the recording's address filters turn tracing off at `address`.
    fn is_filtered_out(&mut self, _scope: &Scope, _address: Address) -> bool {
        false
    }
}

/// The code of one address space that never changes.
pub struct FixedCode<'a> {
    /// Each has its own, so that a cache which has served one gives none of its blocks to another.
    generation: u64,
    graphs: &'a Graphs,
    images: Vec<(Address, Arc<Vec<u8>>)>,
    places: Vec<(usize, Isa, PlaceId)>,
}

impl<'a> FixedCode<'a> {
    /// Each image is some bytes and the address of the first. Its index is its [`Region::owner`].
    pub fn new(graphs: &'a Graphs, images: impl IntoIterator<Item = (Address, Vec<u8>)>) -> FixedCode<'a> {
        let images = images.into_iter().map(|(start, bytes)| (start, Arc::new(bytes))).collect();
        FixedCode { generation: crate::unique_number(), graphs, images, places: Vec::new() }
    }
}

impl Code for FixedCode<'_> {
    fn scope(&mut self, _: &Scope, _: Reason, _: Ticks, _: &TraceContext) -> Scope {
        Scope::new(0, self.generation, Ticks(u64::MAX))
    }

    fn place(&mut self, _: &Scope, address: Address, isa: Isa) -> Result<PlaceId, Cause> {
        let holds = |(start, bytes): &(Address, Arc<Vec<u8>>)| address - *start < bytes.len() as u64;
        let image = self.images.iter().position(holds).ok_or(Cause::Unmapped)?;
        if let Some(&(.., place)) = self.places.iter().find(|known| (known.0, known.1) == (image, isa)) {
            return Ok(place);
        }
        let (start, bytes) = &self.images[image];
        let region = Region::new(bytes.clone(), Offset(0)..Offset(bytes.len() as u64), isa, image as u32);
        let place = self.graphs.place(self.graphs.add(region), Offset(0), *start)?;
        self.places.push((image, isa, place));
        Ok(place)
    }
}
