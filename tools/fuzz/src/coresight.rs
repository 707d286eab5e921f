//! Runs a random A32 program along a random path, and writes its trace in each protocol.
//!
//! The encoders follow the specifications, and share nothing with the decoders.

use crate::Random;

/// Where programs are loaded.
pub const BASE: u64 = 0x1000;

const LENGTH: u64 = 96;

/// Bytes from pairs of hexadecimal digits. `SYNC` is the A-sync of ETMv4, and `sync` that of ETMv3 and PTM.
pub fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace("SYNC", "000000000000sync").replace("sync", "000000000080").replace([' ', '\n'], "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn any_address(random: &mut Random) -> u64 {
    BASE + 4 * random.below(LENGTH)
}

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Plain,
    Isb,
    Direct { target: u64, conditional: bool, links: bool },
    Indirect { links: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Etm4 { speculates: bool },
    Etm3,
    Ptm,
}

pub struct Simulation {
    pub program: Vec<u8>,
    /// It has timestamps, context IDs and, except in ETMv3, a return stack.
    pub trace: Vec<u8>,
    pub path: Vec<u64>,
    /// Each branch that ran, where it led, and whether the trace had to say that.
    pub edges: Vec<(u64, u64, bool)>,
    /// How many instructions had run at each timestamp, and its time.
    pub times: Vec<(usize, u64)>,
}

struct Unit {
    protocol: Protocol,
    trace: Vec<u8>,
    returns: Vec<u64>,
    thread: u32,
    time: u64,
    /// The last timestamp since the sync, which the next is compressed against.
    stated_time: Option<u64>,
    uncommitted: u8,
}

pub fn simulate(protocol: Protocol, random: &mut Random) -> Simulation {
    let ops: Vec<Op> = (0..LENGTH).map(|index| op(index == LENGTH - 1, random)).collect();
    let mut unit = Unit {
        protocol,
        trace: Vec::new(),
        returns: Vec::new(),
        thread: 1,
        time: 0,
        stated_time: None,
        uncommitted: 0,
    };
    let (mut path, mut at, mut calls) = (Vec::new(), BASE, Vec::new());
    let (mut edges, mut times, is_dense) = (Vec::new(), Vec::new(), random.one_in(2));
    unit.sync(at);
    loop {
        let op = ops[(at - BASE) as usize / 4];
        let (taken, next) = match op {
            Op::Plain | Op::Isb => (true, at + 4),
            Op::Direct { conditional: true, .. } if random.below(2) == 0 => (false, at + 4),
            Op::Direct { target, .. } => (true, target),
            Op::Indirect { links: false } if random.below(4) != 0 => (true, calls.pop().unwrap_or(BASE)),
            Op::Indirect { .. } => (true, any_address(random)),
        };
        let link =
            (taken && matches!(op, Op::Direct { links: true, .. } | Op::Indirect { links: true })).then_some(at + 4);
        calls.extend(link);
        path.push(at);
        match op {
            Op::Direct { conditional, .. } => edges.push((at, next, conditional)),
            Op::Indirect { .. } => edges.push((at, next, true)),
            Op::Plain | Op::Isb => {}
        }
        let time = unit.time;
        unit.instruction(op, taken, next, link, random);
        match (op, random.below(40)) {
            (_, 0) => {
                let handler = any_address(random);
                unit.interrupt((op == Op::Plain).then_some(at), next, handler);
                at = handler;
                continue;
            }
            (Op::Plain, _) => {}
            (Op::Direct { .. }, _) if path.len() > 1500 => break,
            _ if path.len() > 2000 => break,
            (_, 1..=2) => unit.sync(next),
            (_, 3) => unit.switch(),
            (_, 4..=6) => unit.timestamp(),
            (_, 7..=30) if is_dense => unit.timestamp(),
            _ => {}
        }
        times.extend((unit.time != time).then_some((path.len(), unit.time)));
        at = next;
    }
    unit.commit();
    let program = ops.iter().zip((BASE..).step_by(4)).map(|(&op, at)| encode(op, at)).collect::<Vec<_>>();
    Simulation { program: words(&program), trace: unit.trace, path, edges, times }
}

fn op(is_last: bool, random: &mut Random) -> Op {
    match if is_last { 0 } else { random.below(16) } {
        0 | 1 => Op::Indirect { links: false },
        2 => Op::Indirect { links: true },
        3 => Op::Isb,
        kind @ 4..=8 => Op::Direct { target: any_address(random), conditional: kind > 4, links: kind < 6 },
        _ => Op::Plain,
    }
}

fn encode(op: Op, at: u64) -> u32 {
    match op {
        Op::Plain => 0xe320_f000,
        Op::Isb => 0xf57f_f06f,
        Op::Indirect { links } => [0xe12f_ff1e, 0xe12f_ff33][usize::from(links)],
        Op::Direct { target, conditional, links } => {
            let distance = (target.wrapping_sub(at + 8) >> 2) as u32 & 0xff_ffff;
            [0xea00_0000, 0x1a00_0000][usize::from(conditional)] | u32::from(links) << 24 | distance
        }
    }
}

impl Unit {
    fn address(&mut self, address: u64) {
        let (word, high) = ((address >> 2) as u8, (address >> 8) as u8);
        match self.protocol {
            Protocol::Etm4 { .. } => self.trace.extend([0x95, 0x80 | word, high >> 1]),
            _ => self.trace.extend([0x81 | word << 1, high]),
        }
    }

    fn sync(&mut self, at: u64) {
        let (address, thread) = ((at as u32).to_le_bytes(), self.thread.to_le_bytes());
        match self.protocol {
            Protocol::Etm4 { .. } => {
                self.trace.extend([&hex("SYNC 01 04")[..], &[self.uncommitted, 0x81, 0xa0], &thread].concat());
                self.address(at);
            }
            Protocol::Etm3 => self.trace.extend([&hex("sync 08")[..], &thread, &[0x09], &address].concat()),
            Protocol::Ptm => self.trace.extend([&hex("sync 08")[..], &address, &[0x09], &thread].concat()),
        }
        self.returns.clear();
        self.stated_time = None;
        self.timestamp();
    }

    fn timestamp(&mut self) {
        self.time += 7;
        let header = if matches!(self.protocol, Protocol::Etm4 { .. }) { 0x02 } else { 0x42 };
        match self.stated_time.replace(self.time) {
            Some(last) if last >> 7 == self.time >> 7 => self.trace.extend([header, self.time as u8 & 0x7f]),
            _ => self.trace.extend([header, 0x80 | self.time as u8, (self.time >> 7) as u8]),
        }
    }

    fn switch(&mut self) {
        self.thread += 1;
        self.trace.extend(hex(if matches!(self.protocol, Protocol::Etm4 { .. }) { "81 a0" } else { "6e" }));
        self.trace.extend(self.thread.to_le_bytes());
    }

    fn commit(&mut self) {
        if self.uncommitted != 0 {
            self.trace.extend([0x2d, std::mem::take(&mut self.uncommitted)]);
        }
    }

    /// Counts an element that a unit which speculates has to commit.
    fn element(&mut self) {
        if self.uncommitted == 4 {
            self.commit();
        }
        self.uncommitted += u8::from(self.protocol == Protocol::Etm4 { speculates: true });
    }

    fn instruction(&mut self, op: Op, taken: bool, next: u64, link: Option<u64>, random: &mut Random) {
        let is_indirect = matches!(op, Op::Indirect { .. });
        let predicts =
            is_indirect && self.protocol != Protocol::Etm3 && self.returns.pop_if(|top| *top == next).is_some();
        let needs_address = is_indirect && !predicts;
        match self.protocol {
            Protocol::Etm3 => self.trace.push(if taken { 0x84 } else { 0xc0 }),
            _ if op == Op::Plain => {}
            Protocol::Ptm => self.trace.extend((!needs_address).then_some(0x80 | u8::from(!taken) << 1)),
            Protocol::Etm4 { speculates } => {
                self.element();
                let mispredicts = speculates && random.below(4) == 0;
                self.trace.push(0xf6 | u8::from(taken != mispredicts));
                // Two more atoms on the wrong path, then a cancel of both with a mispredict.
                self.trace.extend(mispredicts.then_some([0xdb, 0x38]).into_iter().flatten());
            }
        }
        if needs_address {
            self.address(next);
        }
        self.returns.extend(link);
        self.returns.drain(..self.returns.len().saturating_sub(15));
    }

    /// `last` is the last instruction that ran, unless that was a waypoint.
    fn interrupt(&mut self, last: Option<u64>, next: u64, handler: u64) {
        if matches!(self.protocol, Protocol::Etm4 { .. }) {
            self.element();
            self.trace.extend([0x06, 0x1d]);
            self.address(next);
            return self.address(handler);
        }
        if let (Protocol::Ptm, Some(last)) = (self.protocol, last) {
            self.trace.push(0x72);
            self.address(last);
        }
        self.trace.extend([0x81 | (handler >> 1) as u8, 0x80 | (handler >> 8) as u8, 0x80, 0x80, 0x48, 0x1d]);
    }
}
