use super::*;
use crate::system::Arch;
use InsnKind::{Call, IndirectJump, Return};

const FAR: u64 = 0x40_0000;
const KERNEL: u64 = 0xffff_8000_0000_0000;

/// One traced thread.
struct Thread {
    tracker: StackTracker,
    stack: Stack,
    goroutine: u64,
}

impl Thread {
    fn new(arch: Arch) -> Thread {
        Thread { tracker: StackTracker::new(Abi::of(arch)), stack: Stack::default(), goroutine: 0 }
    }

    fn transfer(&self, end: u64, to: u64, sp: u64) -> Transfer {
        Transfer { end, to, sp, goroutine: self.goroutine, traced: true }
    }

    fn call(&mut self, end: u64, sp: u64) {
        let transfer = self.transfer(end, end + FAR, sp);
        self.tracker.branch(&mut self.stack, Call, transfer);
    }

    fn go(&mut self, kind: InsnKind, to: u64, sp: u64) {
        let transfer = self.transfer(FAR, to, sp);
        self.tracker.branch(&mut self.stack, kind, transfer);
    }

    fn load(&mut self, from: u64, to: u64) {
        self.stack.touch(from);
        self.tracker.load_sp(&mut self.stack, to, true);
    }

    fn kernel(&mut self, system_call: Option<u64>, from: (u64, u64), to: (u64, u64)) {
        let (entry, exit) = (self.transfer(from.0, KERNEL, from.1), self.transfer(KERNEL, to.0, to.1));
        self.tracker.enter_kernel(&mut self.stack, system_call, entry);
        self.tracker.exception_return(&mut self.stack, exit);
    }

    fn chain(&self) -> String {
        self.tracker.chain(&self.stack).iter().map(Link::to_string).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn longjmp_finds_its_activation_of_a_recursive_function() {
    for (arch, pushed) in [(Arch::X86, 8), (Arch::Arm64, 0)] {
        let mut thread = Thread::new(arch);
        [0x9000, 0x8f00, 0x8e00, 0x8d00].into_iter().for_each(|sp| thread.call(0xa, sp - pushed));
        thread.load(0x8c00, 0x8e00);
        thread.go(IndirectJump, 0x77, 0x8e00);
        assert_eq!(thread.chain(), "a a", "{arch:?}");
    }
}

#[test]
fn a_tail_call_keeps_its_frame_on_arm64() {
    let mut thread = Thread::new(Arch::Arm64);
    thread.call(0xa, 0x9000);
    thread.go(IndirectJump, 0x77, 0x9000);
    assert_eq!(thread.chain(), "a");
    assert_eq!(thread.tracker.changes, [(FrameChange::Open, 1, 0xa + FAR), (FrameChange::Jump, 1, 0x77)]);
}

#[test]
fn coroutines_that_wait_at_one_address_keep_their_own_frames() {
    let mut thread = Thread::new(Arch::X86);
    for (caller, top, next) in [(0xa, 0x9000, 0x7000), (0xb, 0x7000, 0x5000)] {
        thread.call(caller, top - 8);
        thread.call(0xcc, top - 0x108);
        thread.load(top - 0x108, next);
        thread.go(Return, 0x77, next);
        assert_eq!(thread.chain(), "");
    }
    thread.load(0x5000, 0x8f00);
    thread.go(Return, 0xcc, 0x8f00);
    assert_eq!(thread.chain(), "a");
}

#[test]
fn a_goroutine_keeps_its_frames_when_its_stack_is_moved() {
    let mut thread = Thread::new(Arch::X86);
    thread.goroutine = 1;
    thread.call(0xa, 0x8ff8);
    thread.call(0xb, 0x8ef8);
    thread.load(0x8ef8, 0x3000);
    thread.call(0xc, 0x2ff8);
    assert_eq!(thread.chain(), "c | b a");
    thread.load(0x2f00, 0x6f00);
    thread.go(IndirectJump, 0xb, 0x6f00);
    assert_eq!(thread.chain(), "a");
    thread.call(0xd, 0x6ef8);
    assert_eq!(thread.chain(), "d a");
    assert!(thread.tracker.changes.contains(&(FrameChange::Abandon, 4, 0)));
}

#[test]
fn a_goroutine_goes_on_in_another_thread_while_its_last_one_is_still_in_the_scheduler() {
    let mut thread = Thread::new(Arch::X86);
    thread.call(0xa, 0x8ff8);
    thread.call(0xb, 0x8ef8);
    thread.load(0x8ef8, 0x3000);
    thread.call(0xc, 0x2ff8);
    let first = std::mem::take(&mut thread.stack);
    thread.load(0x1000, 0x8f00);
    thread.go(IndirectJump, 0xb, 0x8f00);
    assert_eq!(thread.chain(), "a");

    thread.call(0xd, 0x8ef8);
    thread.load(0x8ef8, 0x1000);
    thread.call(0xc, 0xff8);
    thread.stack = first;
    thread.load(0x2f00, 0x8f00);
    thread.go(IndirectJump, 0xd, 0x8f00);
    assert_eq!(thread.chain(), "a");
    assert_eq!(thread.tracker.changes.last(), Some(&(FrameChange::Exit, 6, 0)));
}

#[test]
fn a_handler_on_a_higher_stack_is_a_callee_of_the_interrupted_code() {
    let mut thread = Thread::new(Arch::X86);
    thread.call(0xa, 0x4ff8);
    thread.kernel(None, (0x50, 0x4f00), (0x700, 0x9000));
    thread.call(0xb, 0x8ef8);
    assert_eq!(thread.chain(), "b 50 a");
    thread.go(Return, 0xb, 0x8f00);
    thread.go(Return, 0x800, 0x9008);
    thread.kernel(Some(15), (0x809, 0x9008), (0x50, 0x4f00));
    thread.call(0xc, 0x4ef8);
    assert_eq!(thread.chain(), "c a");
}

#[test]
fn an_instruction_that_the_kernel_emulates_is_no_signal() {
    let mut thread = Thread::new(Arch::Arm64);
    thread.call(0xa, 0x5000);
    thread.kernel(None, (0x50, 0x4f00), (0x54, 0x4f00));
    assert_eq!(thread.chain(), "a");
}

#[test]
fn exec_cuts_the_frames_of_user_code() {
    let mut thread = Thread::new(Arch::X86);
    thread.call(0xa, 0x4ff8);
    thread.kernel(Some(59), (0x50, 0x4f00), (0x700, 0x9000));
    assert_eq!((thread.chain().as_str(), thread.tracker.changes.last()), ("", Some(&(FrameChange::Cut, 1, 0))));
}
