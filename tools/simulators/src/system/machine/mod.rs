//! What runs inside QEMU: it sees every instruction and exception, serves the guest's driver, drives the trace hardware
//! and writes the truth. examples/system_plugin.rs connects it to QEMU's C interface.

mod coresight;
mod guest;
mod hardware;
mod insn;
mod intel_pt;
mod stack;

pub use super::Arch;
pub use guest::{Guest, Register};
pub use insn::Insn;

use super::in_kernel;
use super::truth::{Executed, FrameEvent, Link, Traits, TruthWriter};
use anyhow::{Context, Result, bail};
use guest::Abi;
use hardware::{CpuState, Hardware, Setup, flag};
use insn::InsnKind;
use stack::{Stack, StackTracker, Transfer};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;

const MOST_CPUS: usize = 32;
/// After so many instructions without tracing, only requests are watched for. The guest runs much faster so.
const PATIENCE: u64 = 10_000_000;
const UNKNOWN_THREAD: u32 = u32::MAX;

/// The driver's requests, which guest/driver/softtrace.h describes.
mod request {
    pub const WATCH: u64 = 0;
    pub const FILTER: u64 = 1;
    pub const START: u64 = 2;
    pub const STOP: u64 = 3;
    pub const PENDING: u64 = 4;
    pub const COLLECT: u64 = 5;
    pub const FETCH: u64 = 6;
    pub const FINISH: u64 = 7;
}

/// An interrupt or exception that would return to `from`, and whose handler is `to`.
#[derive(Clone, Copy)]
pub struct TakenException {
    pub from: u64,
    pub to: u64,
    pub is_interrupt: bool,
    /// Nanoseconds since the machine started.
    pub now: u64,
}

/// One vCPU.
#[derive(Default)]
struct Cpu {
    /// While it is tracing, how, and the index of its stream in the truth.
    tracing: Option<(Setup, usize)>,
    /// The address filter for the next start.
    ranges: Vec<Range<u64>>,
    /// Trace that the driver has yet to fetch.
    collected: VecDeque<u8>,
    /// The instruction that has begun. Only what comes next shows whether it ran, and where it went.
    current: Option<Insn>,
    /// QEMU shares a block among all the addresses that its page is mapped at. This leads to the one in use.
    slide: u64,
    cpuid_leaf: u32,
    tid: u32,
    /// On Arm, the thread that takes over at the next ISB.
    next_tid: Option<u32>,
    stack: Stack,
    /// The chain of the current instruction, if that is sampled.
    chain: Vec<Link>,
}

impl Cpu {
    fn traces(&self, address: u64) -> bool {
        self.tracing.as_ref().is_some_and(|(setup, _)| setup.traces(address))
    }

    fn state<'a>(&'a self, cpu: usize, next: u64, now: u64, guest: &'a dyn Guest) -> Option<CpuState<'a>> {
        self.tracing.as_ref().map(|(setup, _)| CpuState { cpu, setup, next, tid: self.tid, now, guest })
    }
}

/// The simulated part of a whole machine.
pub struct Machine {
    arch: Arch,
    abi: &'static Abi,
    hardware: Box<dyn Hardware>,
    cpus: Vec<Cpu>,
    /// In nanoseconds. The vCPUs take turns, and each instruction of any takes one.
    now: u64,
    /// Whether every instruction is seen. When it changes, QEMU must translate everything afresh.
    watching: bool,
    tracing_cpus: usize,
    untraced: u64,
    folder: PathBuf,
    truth: Option<TruthWriter>,
    tracker: StackTracker,
    /// The stacks of threads that are not running. Idle threads all have ID 0, so theirs are told apart by CPU.
    parked: HashMap<(u32, usize), Stack>,
    /// On x86, the address of `__switch_to`, and the offset of a task's ID.
    switch_to: u64,
    pid_offset: u64,
}

impl Machine {
    /// The truth of each recording goes to `folder`.
    pub fn new(arch: Arch, folder: PathBuf) -> Machine {
        let abi = Abi::of(arch);
        Machine {
            arch,
            abi,
            hardware: match arch {
                Arch::X86 => Box::new(intel_pt::IntelPt::new()),
                Arch::Arm64 => Box::new(coresight::CoreSight::new()),
            },
            cpus: (0..MOST_CPUS).map(|_| Cpu::default()).collect(),
            now: 0,
            watching: false,
            tracing_cpus: 0,
            untraced: 0,
            folder,
            truth: None,
            tracker: StackTracker::new(abi),
            parked: HashMap::new(),
            switch_to: 0,
            pid_offset: 0,
        }
    }

    pub fn is_watching(&self) -> bool {
        self.watching
    }

    /// The instruction to pass to [`Machine::step`], if any. `previous` is what this gave for the one before it.
    pub fn translate(&self, address: u64, bytes: &[u8], begins_block: bool, previous: Option<Insn>) -> Option<Insn> {
        let kind = insn::classify(self.arch, bytes, self.watching);
        // The firmware and the kernel get QEMU's own answers.
        let is_user_cpuid = |kind| kind == InsnKind::Cpuid && address >> 32 != 0 && !in_kernel(address);
        let follows_cpuid = previous.is_some_and(|previous| is_user_cpuid(previous.kind));
        let matters = self.watching || follows_cpuid || is_user_cpuid(kind) || kind == InsnKind::Request;
        matters.then(|| Insn { address, end: address + bytes.len() as u64, kind, begins_block, follows_cpuid })
    }

    /// CPU `n` is about to run `insn`.
    pub fn step(&mut self, n: usize, mut insn: Insn, guest: &impl Guest) -> Result<()> {
        self.answer_cpuid(n, insn, guest);
        if self.watching {
            let cpu = &mut self.cpus[n];
            if insn.begins_block {
                cpu.slide = guest.get(self.abi.pc).wrapping_sub(insn.address);
            }
            (insn.address, insn.end) = (insn.address.wrapping_add(cpu.slide), insn.end.wrapping_add(cpu.slide));
            self.now += 1;
            match cpu.current.replace(insn) {
                // QEMU begins an instruction again for each round of a REP.
                Some(last) if last.address == insn.address && last.kind == InsnKind::Plain => return Ok(()),
                Some(last) => self.retire(n, last, insn.address, guest, || guest.get(self.abi.sp))?,
                None => {}
            }
            self.begin(n, insn, guest)?;
        }
        if insn.kind == InsnKind::Request {
            self.serve(n, insn, guest)?;
        }
        Ok(())
    }

    /// perf takes the crystal clock's ratio from a leaf that QEMU leaves empty.
    fn answer_cpuid(&mut self, n: usize, insn: Insn, guest: &impl Guest) {
        if insn.follows_cpuid && self.cpus[n].cpuid_leaf == 0x15 {
            guest.set(Register::Rax, 2);
            guest.set(Register::Rbx, 2 * intel_pt::CLOCKS.tsc_per_ctc);
        }
        if insn.kind == InsnKind::Cpuid {
            self.cpus[n].cpuid_leaf = guest.get(Register::Rax) as u32;
        }
    }

    /// Notes what can only be seen before `insn` runs.
    fn begin(&mut self, n: usize, insn: Insn, guest: &impl Guest) -> Result<()> {
        match insn.kind {
            InsnKind::LoadSp if !in_kernel(insn.address) => self.cpus[n].stack.touch(guest.get(self.abi.sp)),
            InsnKind::WriteContextId(source) => self.cpus[n].next_tid = Some(guest.get(source) as u32),
            // `__switch_to(prev, next)` is entered already on the stack of `next`.
            _ if insn.address == self.switch_to => {
                let tid = |task| guest.load(guest.get(task) + self.pid_offset).context("reading a task's ID");
                let (prev, next) = (tid(Register::Rdi)? as u32, tid(Register::Rsi)? as u32);
                self.cpus[n].tid = prev;
                self.unwind_kernel(n, insn.address, guest)?;
                self.run(n, next);
            }
            _ => {}
        }
        if let (Some((setup, stream)), Some(truth)) = (&self.cpus[n].tracing, &self.truth)
            && truth.wants_chain(*stream)
            && setup.traces(insn.address)
        {
            self.unwind_kernel(n, insn.address, guest)?;
            self.cpus[n].chain = self.tracker.chain(&self.cpus[n].stack);
        }
        self.untraced += u64::from(self.tracing_cpus == 0);
        self.watching = self.untraced < PATIENCE;
        Ok(())
    }

    fn unwind_kernel(&mut self, n: usize, address: u64, guest: &impl Guest) -> Result<()> {
        let (traced, cpu) = (self.cpus[n].traces(address), &mut self.cpus[n]);
        self.tracker.unwind_kernel(&mut cpu.stack, guest.get(self.abi.sp), traced);
        self.write_frame_events()
    }

    fn write_frame_events(&mut self) -> Result<()> {
        for (change, frame, target) in self.tracker.changes.drain(..) {
            if let Some(truth) = &mut self.truth {
                truth.frame_event(FrameEvent { change, frame, target, time: self.now })?;
            }
        }
        Ok(())
    }

    /// `insn` has run, and `to` is next. `sp` reads the stack pointer that it left.
    fn retire(&mut self, n: usize, insn: Insn, to: u64, guest: &impl Guest, sp: impl Fn() -> u64) -> Result<()> {
        if insn.kind == InsnKind::Wait {
            self.now = self.now.max(guest.clock());
        }
        let cpu = &mut self.cpus[n];
        let traced = cpu.traces(insn.address);
        if let (Some((_, stream)), Some(truth), true) = (&cpu.tracing, &mut self.truth, traced) {
            truth.executed(*stream, Executed { tid: cpu.tid, address: insn.address }, self.now, &cpu.chain)?;
        }
        let transfer = |goroutine| Transfer { end: insn.end, to, sp: sp(), goroutine, traced };
        let goroutine = || if in_kernel(to) { 0 } else { guest.get(self.abi.goroutine) };
        match insn.kind {
            InsnKind::Conditional | InsnKind::Jump if to != insn.end => {
                self.tracker.branch(&mut cpu.stack, insn.kind, transfer(0));
            }
            InsnKind::Call | InsnKind::IndirectCall | InsnKind::IndirectJump | InsnKind::Return => {
                self.tracker.branch(&mut cpu.stack, insn.kind, transfer(goroutine()));
            }
            InsnKind::SystemCall => {
                self.tracker.enter_kernel(&mut cpu.stack, Some(guest.get(self.abi.system_call)), transfer(0));
            }
            // An IRET to the next instruction only serialises.
            InsnKind::ExceptionReturn if to != insn.end => {
                self.tracker.exception_return(&mut cpu.stack, transfer(goroutine()));
            }
            InsnKind::LoadSp
                if !in_kernel(to) && (self.arch == Arch::X86 || !insn::makes_arm64_frame(guest, insn.address)) =>
            {
                self.tracker.load_sp(&mut cpu.stack, sp(), traced);
            }
            InsnKind::Isb => {
                if let Some(tid) = cpu.next_tid.take() {
                    self.run(n, tid);
                }
            }
            _ => {}
        }
        if let Some(state) = self.cpus[n].state(n, to, self.now, guest) {
            self.hardware.retire(insn, &state);
        }
        if self.tracker.changes.is_empty() { Ok(()) } else { self.write_frame_events() }
    }

    /// CPU `n` is at the handler of an exception, while the machine is watching.
    pub fn exception(&mut self, n: usize, exception: TakenException, guest: &impl Guest) -> Result<()> {
        let TakenException { from, to, is_interrupt, now } = exception;
        self.now = now;
        let sp = match self.arch {
            // The CPU has pushed it, and perhaps an error code below.
            Arch::X86 => {
                let frame = guest.get(Register::Rsp);
                guest
                    .load(frame + if frame.is_multiple_of(16) { 32 } else { 24 })
                    .context("reading an exception frame")?
            }
            Arch::Arm64 => guest.get(if in_kernel(from) { Register::Sp } else { Register::SpEl0 }),
        };
        // An instruction that is still the next has faulted, or is a breakpoint, which the trace shows the same way.
        let last = self.cpus[n].current.take().filter(|last| last.address != from);
        if let Some(last) = last {
            self.retire(n, last, from, guest, || sp)?;
        }
        let cpu = &mut self.cpus[n];
        // Arm's SVC has its frame already.
        if !last.is_some_and(|last| last.kind == InsnKind::SystemCall && last.end == from) {
            let transfer = Transfer { end: from, to, sp, goroutine: 0, traced: cpu.traces(from) };
            self.tracker.enter_kernel(&mut cpu.stack, None, transfer);
        }
        if let Some(state) = cpu.state(n, to, self.now, guest) {
            self.hardware.exception(from, is_interrupt, &state);
        }
        Ok(())
    }

    /// Gives CPU `n` to a thread.
    fn run(&mut self, n: usize, tid: u32) {
        let (cpu, key) = (&mut self.cpus[n], |tid| (tid, if tid == 0 { n } else { 0 }));
        self.parked.insert(key(cpu.tid), std::mem::take(&mut cpu.stack));
        (cpu.tid, cpu.stack) = (tid, self.parked.remove(&key(tid)).unwrap_or_default());
    }

    fn serve(&mut self, n: usize, insn: Insn, guest: &impl Guest) -> Result<()> {
        let [what, a, b, c] = self.abi.request.map(|register| guest.get(register));
        let answer = |value: usize| guest.set(self.abi.request[0], value as u64);
        let cpu = &mut self.cpus[n];
        match what {
            request::WATCH => {
                self.untraced = 0;
                if !std::mem::replace(&mut self.watching, true) {
                    (self.switch_to, self.pid_offset, self.now) = (a, b, c);
                    for cpu in &mut self.cpus {
                        (cpu.current, cpu.slide, cpu.next_tid) = (None, 0, None);
                        (cpu.stack, cpu.tid) = (Stack::default(), UNKNOWN_THREAD);
                    }
                }
            }
            request::FILTER => cpu.ranges.push(a..b),
            request::START => {
                let setup = Setup { config: a, flags: b, ranges: std::mem::take(&mut cpu.ranges) };
                self.start(n, setup, c as u32, insn.end, guest)?;
            }
            request::STOP => {
                self.hardware.stop(&cpu.state(n, insn.address, self.now, guest).context("a stop without a start")?);
                cpu.tracing = None;
                self.tracing_cpus -= 1;
            }
            request::PENDING => answer(self.hardware.pending(n)),
            request::COLLECT => {
                let (trace, lost) = self.hardware.collect(n, a as usize);
                cpu.collected = trace.into();
                answer(lost.into());
            }
            request::FETCH => {
                let bytes: Vec<u8> = cpu.collected.drain(..cpu.collected.len().min(b as usize)).collect();
                guest.store(a, &bytes);
                answer(bytes.len());
            }
            request::FINISH => {
                self.truth.take().map_or(Ok(()), TruthWriter::finish)?;
                self.tracker = StackTracker::new(self.abi);
                self.parked.clear();
                self.watching = false;
            }
            _ => bail!("the driver made the unknown request {what}"),
        }
        Ok(())
    }

    fn start(&mut self, n: usize, setup: Setup, tid: u32, next: u64, guest: &impl Guest) -> Result<()> {
        let traits = Traits {
            coresight: self.arch == Arch::Arm64,
            per_thread: setup.has(flag::PER_THREAD),
            fine_clock: self.hardware.has_fine_clock(&setup),
        };
        let truth = match &mut self.truth {
            Some(truth) => truth,
            none => none.insert(TruthWriter::create(&self.folder, traits)?),
        };
        let stream = truth.stream(if traits.per_thread { tid } else { n as u32 })?;
        self.run(n, tid);
        self.tracing_cpus += 1;
        let cpu = &mut self.cpus[n];
        (cpu.tracing, cpu.current) = (Some((setup, stream)), None);
        if let Some(state) = cpu.state(n, next, self.now, guest) {
            self.hardware.start(&state);
        }
        Ok(())
    }
}
