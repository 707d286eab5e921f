//! The user-space flow of one thread as runs of consecutive instructions, named by file and offset.
//!
//! An interrupt or a switch cuts a block in two, and the halves join again here. So the runs of a thread depend only
//! on the instructions that it executed, and not on when, on which CPU or at which load address.

use std::io;
use std::sync::mpsc;
use std::thread::Scope;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, BlockRef, Cause, Event, Isa, Note};

use crate::decode::{ReorderBuffer, Request, Selection, Session, Slice, Stretch};
use crate::machine::{DsoId, Location, ThreadId};

/// One of the two recordings, and the paths or names of the files within which it is compared. None stands for all.
#[derive(Clone, Copy)]
pub struct DiffSide<'a> {
    pub session: &'a Session,
    pub files: &'a [String],
}

impl DiffSide<'_> {
    pub fn has_file(&self, dso: DsoId) -> bool {
        let dso = self.session.machine.dso(dso);
        self.files.is_empty() || self.files.iter().any(|file| [dso.short_name(), dso.name()].contains(&file.as_str()))
    }

    pub fn compares(&self, block: BlockRef) -> bool {
        let session = self.session;
        !session.machine.is_kernel(session.graphs.start(block)) && self.has_file(session.locate_block(block).dso)
    }
}

#[derive(Clone, Copy)]
pub struct InstructionRun {
    pub start: Location,
    pub size: u64,
    /// How far from the start its last instruction is.
    pub last: u64,
    pub instructions: u64,
    pub isa: Isa,
    pub address: Address,
    /// Where its last instruction leads.
    pub next: Address,
}

impl InstructionRun {
    pub fn last(&self) -> Location {
        Location { offset: self.start.offset + self.last, ..self.start }
    }

    pub fn end(&self) -> Location {
        Location { offset: self.start.offset + self.size, ..self.start }
    }

    /// Whether `other` is where this run's last instruction sent the thread.
    pub fn leads_to(&self, other: &InstructionRun) -> bool {
        self.next == other.address
    }
}

#[derive(Clone, Copy)]
pub enum RunPiece {
    Run(InstructionRun),
    Gap,
}

enum RunFragment {
    Piece(RunPiece),
    /// The target of the last instruction, which an exception kept its step from telling.
    Target(Address),
}

impl RunPiece {
    /// Takes in `fragment` if it only continues this piece.
    fn absorb(&mut self, fragment: &RunFragment) -> bool {
        let RunPiece::Run(run) = self else { return false };
        match fragment {
            RunFragment::Piece(RunPiece::Run(more)) if more.start == run.end() => {
                (run.last, run.size, run.next) = (run.size + more.last, run.size + more.size, more.next);
                run.instructions += more.instructions;
            }
            RunFragment::Target(address) => run.next = *address,
            RunFragment::Piece(_) => return false,
        }
        true
    }
}

fn collect(side: DiffSide<'_>, stretch: &Stretch<'_>, mut add: impl FnMut(RunFragment)) {
    let (session, graphs, machine) = (side.session, &side.session.graphs, &side.session.machine);
    let compares = |address| {
        let is_chosen = || session.locate(stretch.task, address).is_some_and(|at| side.has_file(at.dso));
        !machine.is_kernel(address) && (side.files.is_empty() || is_chosen())
    };
    match stretch.event {
        // The return from the kernel states its target, so missing kernel code hides nothing of user space.
        Some(Event::Gap(gap)) if gap.cause.is_lack_of_code() && !compares(gap.address) => {}
        Some(Event::Gap(gap)) if matches!(gap.cause, Cause::BrokenPayload | Cause::Unsynced) => {}
        Some(Event::Gap(_)) => add(RunFragment::Piece(RunPiece::Gap)),
        Some(Event::Note(_, Note::Preempted(branch))) if compares(branch.from) => {
            add(RunFragment::Target(branch.to));
        }
        _ => {}
    }
    for (index, step) in stretch.exits().iter().enumerate().filter(|(_, step)| step.as_filler().is_none()) {
        let block = graphs.block(step.site());
        if block.shape.instructions() == 0 || !side.compares(step.site()) {
            continue;
        }
        add(RunFragment::Piece(RunPiece::Run(InstructionRun {
            start: session.locate_block(step.site()),
            size: block.shape.size().into(),
            last: block.last(),
            instructions: block.shape.instructions().into(),
            isa: graphs.region(step.site()).isa,
            address: block.address,
            next: if step.taken() { stretch.address(stretch.steps_on()[index + 1], graphs) } else { block.end() },
        })));
    }
}

/// The fragments of one slice, each with the index of its thread.
type Fragments = Vec<(usize, RunFragment)>;

/// Decodes `threads` in one pass, until `deliver` fails.
fn decode(side: DiffSide<'_>, threads: &[ThreadId], deliver: impl FnMut(&mut Fragments) -> io::Result<()> + Send) {
    let session = side.session;
    let indexes: FxHashMap<_, _> = threads.iter().map(|thread| Some(*thread)).zip(0..).collect();
    let reorder = ReorderBuffer::new(deliver);
    let visit = |fragments: &mut Fragments, slice: &Slice| {
        for stretch in slice.stretches() {
            if let Some(&index) = indexes.get(&stretch.task.thread()) {
                collect(side, &stretch, |fragment| fragments.push((index, fragment)));
            }
        }
        reorder.finish(slice.number, fragments)
    };
    let selection =
        Selection { tids: threads.iter().map(|it| session.machine.tid(*it)).collect(), ..Selection::default() };
    let request = Request { selection, bytes_per_block: size_of::<RunFragment>(), ..Request::default() };
    // The only failure is that the reader has seen enough.
    let _ = session.for_each_slice(&request, Vec::new, visit);
}

/// Decodes `thread` in the background, only a few slices ahead of the reader. Dropping the iterator stops that.
pub fn streamed_pieces<'scope>(
    scope: &'scope Scope<'scope, '_>,
    side: DiffSide<'scope>,
    thread: ThreadId,
) -> impl Iterator<Item = RunPiece> + use<> {
    let (sender, receiver) = mpsc::sync_channel(2);
    let send =
        move |batch: &mut Fragments| sender.send(std::mem::take(batch)).map_err(|_| io::ErrorKind::BrokenPipe.into());
    scope.spawn(move || decode(side, &[thread], send));
    join(receiver.into_iter().flatten().map(|(_, fragment)| fragment))
}

/// The whole flow of each of `threads`, from one pass.
pub fn stored_pieces(side: DiffSide<'_>, threads: &[ThreadId]) -> Vec<impl Iterator<Item = RunPiece> + use<>> {
    let mut flows: Vec<_> = threads.iter().map(|_| Vec::new()).collect();
    decode(side, threads, |batch| {
        batch.drain(..).for_each(|(index, fragment)| flows[index].push(fragment));
        Ok(())
    });
    flows.into_iter().map(|flow| join(flow.into_iter())).collect()
}

fn join(fragments: impl Iterator<Item = RunFragment>) -> impl Iterator<Item = RunPiece> {
    let mut fragments = fragments.peekable();
    std::iter::from_fn(move || {
        let mut piece =
            fragments.find_map(|next| if let RunFragment::Piece(piece) = next { Some(piece) } else { None })?;
        while fragments.next_if(|next| piece.absorb(next)).is_some() {}
        Some(piece)
    })
}
