//! Writes a random x86 program, and the trace of a random path through it with stray packets in between.

use crate::Random;

pub const BASE: u64 = 0x1000;
/// Each instruction ends a slot that is filled up with NOPs, and branches lead to the starts of slots.
const SLOT: u64 = 20;
const SLOTS: u64 = 48;
pub const KERNEL_START: u64 = BASE + SLOT * SLOTS / 2;

/// The headers and payload sizes of all packets but PSB and those with an address.
const PACKETS: [(&[u8], usize); 33] = [
    (&[0x00], 0),
    (&[0x06], 0),
    (&[0x02, 0xa3], 6),
    (&[0x99, 0x00], 0),
    (&[0x99, 0x05], 0),
    (&[0x99, 0x06], 0),
    (&[0x99, 0x20], 0),
    (&[0x99, 0x21], 0),
    (&[0x99, 0x22], 0),
    (&[0x19], 7),
    (&[0x59], 1),
    (&[0xfb], 0),
    (&[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xfe], 0),
    (&[0xf7, 0x02, 0xf3], 0),
    (&[0xd9], 2),
    (&[0x02, 0x23], 0),
    (&[0x02, 0x43], 6),
    (&[0x02, 0xc8], 5),
    (&[0x02, 0x03], 2),
    (&[0x02, 0x73], 5),
    (&[0x02, 0xf3], 0),
    (&[0x02, 0x83], 0),
    (&[0x02, 0xc3, 0x88], 8),
    (&[0x02, 0x92], 4),
    (&[0x02, 0x32], 8),
    (&[0x02, 0xe2], 0),
    (&[0x02, 0xc2], 8),
    (&[0x02, 0x22], 2),
    (&[0x02, 0xa2], 5),
    (&[0x02, 0x63, 0x84, 0x0c], 4),
    (&[0x02, 0xb3], 0),
    (&[0x02, 0x13], 2),
    (&[0x02, 0x53], 9),
];
const TIP: u8 = 0x0d;
const PGE: u8 = 0x11;
const PGD: u8 = 0x01;
const FUP: u8 = 0x1d;

#[derive(Clone, Copy)]
enum Op {
    Plain(&'static [u8]),
    Jump(u64),
    Conditional(u64),
    Call(u64),
    IndirectCall,
    Return,
    /// Any other branch that leaves a TIP.
    Far(&'static [u8]),
}

fn address(random: &mut Random) -> u64 {
    BASE + SLOT * random.below(SLOTS)
}

fn op(random: &mut Random) -> Op {
    let target = address(random);
    match random.below(16) {
        0 if random.one_in(2) => Op::Plain(b"\xeb\x10\x0f\x0bperf,ptwrite  "),
        // nop, cli, ptwrite, mov to cr3, xend
        0..=2 => {
            Op::Plain(random.pick(&[&b"\x90"[..], b"\xfa", b"\xf3\x0f\xae\xe0", b"\x0f\x22\xd8", b"\x0f\x01\xd5"]))
        }
        3 | 4 => Op::Jump(target),
        5..=9 => Op::Conditional(target),
        10 | 11 => Op::Call(target),
        12 => Op::IndirectCall,
        13 | 14 => Op::Return,
        // jmp rax, syscall, int 0x80, iret, vmresume
        _ => Op::Far(random.pick(&[&b"\xff\xe0"[..], b"\x0f\x05", b"\xcd\x80", b"\xcf", b"\x0f\x01\xc3"])),
    }
}

fn assemble(op: Op, end: u64) -> Vec<u8> {
    let direct = |opcode: &[u8], target: u64| [opcode, &(target.wrapping_sub(end) as u32).to_le_bytes()].concat();
    let bytes = match op {
        Op::Plain(bytes) | Op::Far(bytes) => bytes.to_vec(),
        Op::Jump(target) => direct(&[0xe9], target),
        Op::Conditional(target) => direct(&[0x0f, 0x85], target),
        Op::Call(target) => direct(&[0xe8], target),
        Op::IndirectCall => vec![0xff, 0xd0],
        Op::Return => vec![0xc3],
    };
    [vec![0x90; SLOT as usize - bytes.len()], bytes].concat()
}

struct Unit<'a> {
    random: &'a mut Random,
    trace: Vec<u8>,
    /// With a 1 above the oldest.
    tnt: u8,
    returns: Vec<u64>,
    compresses_returns: bool,
    time: u64,
}

impl Unit<'_> {
    fn packet(&mut self, header: &[u8], payload: u64, size: usize) {
        if self.tnt != 1 {
            self.trace.push(std::mem::replace(&mut self.tnt, 1) << 1);
        }
        self.trace.extend(header.iter().chain(payload.to_le_bytes().iter().cycle().take(size)));
    }

    fn bit(&mut self, taken: bool) {
        self.tnt = self.tnt << 1 | u8::from(taken);
        if self.tnt >= 1 << 6 {
            self.packet(&[], 0, 0);
        }
    }

    fn ip(&mut self, opcode: u8, address: u64) {
        let (form, size) = self.random.pick(&[(1, 2), (1, 2), (2, 4), (3, 6), (4, 6), (6, 8)]);
        self.packet(&[form << 5 | opcode], address, size);
    }

    fn sync(&mut self, at: Option<u64>) {
        self.packet(&[0x02, 0x82].repeat(8), 0, 0);
        self.packet(&[0x19], self.time, 7);
        self.packet(&[0x02, 0x73], self.time >> 1 & 0xffff, 5);
        self.packet(&[0x02, 0x03, 20, 0, 0x99, 0x01], 0, 0);
        at.into_iter().for_each(|at| self.ip(FUP, at));
        self.packet(&[0x02, 0x23], 0, 0);
        self.returns.clear();
    }

    fn stray(&mut self, at: u64) {
        let (header, size) = self.random.pick(&PACKETS);
        let payload = self.random.word();
        let payload = self.random.pick(&[0, u64::MAX, payload, payload & 0x8f8f]);
        let (opcode, elsewhere) = (self.random.pick(&[TIP, PGE, PGD, FUP]), address(self.random));
        match self.random.below(8) {
            0 => self.ip(opcode, elsewhere),
            1 => self.packet(&[opcode], 0, 0),
            kind => {
                self.packet(header, payload, size);
                (kind < 5).then(|| self.ip(FUP, at));
            }
        }
    }

    /// Goes anywhere, perhaps by way of untraced code.
    fn transfer(&mut self) -> u64 {
        let (target, is_untraced) = (address(self.random), self.random.one_in(4));
        if is_untraced {
            self.packet(&[PGD], 0, 0);
            self.random.one_in(4).then(|| self.sync(None));
        }
        self.ip(if is_untraced { PGE } else { TIP }, target);
        target
    }

    /// Returns what runs next.
    fn run(&mut self, op: Op, next: u64) -> u64 {
        if matches!(op, Op::Call(target) if target != next) || matches!(op, Op::IndirectCall) {
            self.returns.push(next);
        }
        match op {
            Op::Plain(_) => next,
            Op::Jump(target) | Op::Call(target) => target,
            Op::Conditional(target) => {
                let taken = self.random.one_in(2);
                self.bit(taken);
                if taken { target } else { next }
            }
            Op::Return if self.compresses_returns && !self.returns.is_empty() => {
                self.bit(true);
                self.returns.pop().unwrap()
            }
            Op::Return | Op::IndirectCall | Op::Far(_) => self.transfer(),
        }
    }
}

/// The program and the trace.
pub fn generate(random: &mut Random) -> (Vec<u8>, Vec<u8>) {
    let ops: Vec<Op> = (1..SLOTS).map(|_| op(random)).chain([Op::Jump(BASE)]).collect();
    let program = ops.iter().zip(1..).flat_map(|(&op, slot)| assemble(op, BASE + SLOT * slot)).collect();
    let (rarity_of_strays, has_cycles) = (random.pick(&[2, 10, 100, u64::MAX]), random.one_in(2));
    let compresses_returns = !random.one_in(3);
    let (mut unit, mut at) =
        (Unit { random, trace: Vec::new(), tnt: 1, returns: Vec::new(), compresses_returns, time: 1 }, BASE);
    unit.sync(Some(at));
    for _ in 0..600 {
        unit.time += unit.random.below(16);
        match unit.random.below(60) {
            0 => unit.sync(Some(at)),
            1 | 2 => {
                unit.ip(FUP, at);
                at = unit.transfer();
            }
            21 => unit.packet(&[0; 11][..unit.time as usize % 12], 0, 0),
            3..=6 => unit.packet(&[0x59], unit.time >> 4, 1),
            7..=20 if has_cycles => unit.packet(&[(unit.time as u8) << 3 | 3], 0, 0),
            _ => {}
        }
        unit.random.one_in(rarity_of_strays).then(|| unit.stray(at));
        at = unit.run(ops[((at - BASE) / SLOT) as usize], at + SLOT);
    }
    (program, unit.trace)
}
