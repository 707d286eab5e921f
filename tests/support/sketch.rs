//! A tiny x86-64 program with symbols, and an Intel PT trace of it that a test writes packet by packet.
//!
//! Every operation fills a slot of 8 bytes, with NOPs in front. So a call returns to the start of the next slot, and
//! a place is written `function+slot`.

use tempfile::TempDir;
use unspool_testkit::perf_data::{PerfData, fields};

const BASE: u64 = 0x40_0000;
const FUNCTION_BYTES: u64 = 0x100;

#[derive(Clone, Copy)]
pub enum Op {
    /// Eight NOPs.
    Work,
    Call(&'static str),
    Jump(&'static str),
    CallAny,
    JumpAny,
    /// Loads the stack pointer, and jumps to anywhere.
    LongJump,
    Return,
    SystemCall,
    Ptwrite,
}

pub type Functions = &'static [(&'static str, &'static [Op])];

pub struct Sketch {
    functions: Functions,
    pub packets: Vec<u8>,
}

impl Sketch {
    /// Starts with a sync mark, at a time unless that is zero.
    pub fn new(functions: Functions, time: u64) -> Sketch {
        let sketch = Sketch { functions, packets: [2, 0x82].repeat(8) };
        if time == 0 { sketch } else { sketch.time(time) }.bytes(&[0x99, 1, 2, 0x23])
    }

    fn address(&self, place: &str) -> u64 {
        let (name, slot) = place.split_once('+').unwrap_or((place, "0"));
        let index = self.functions.iter().position(|(known, _)| *known == name).expect(name) as u64;
        BASE + (index + 1) * FUNCTION_BYTES + 8 * slot.parse::<u64>().unwrap()
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Sketch {
        self.packets.extend(bytes);
        self
    }

    fn with_address(self, opcode: u8, place: &str) -> Sketch {
        let address = self.address(place);
        self.bytes(&[0xc0 | opcode]).bytes(&address.to_le_bytes())
    }

    pub fn time(self, time: u64) -> Sketch {
        self.bytes(&[0x19]).bytes(&time.to_le_bytes()[..7])
    }

    /// TIP.PGE.
    pub fn begin(self, place: &str) -> Sketch {
        self.with_address(0x11, place)
    }

    /// TIPs: where the next returns and indirect branches go.
    pub fn to(self, places: &str) -> Sketch {
        places.split(' ').fold(self, |sketch, place| sketch.with_address(0x0d, place))
    }

    /// TIP.PGD, at the next system call.
    pub fn end(self) -> Sketch {
        self.bytes(&[1])
    }

    /// FUP.
    pub fn at(self, place: &str) -> Sketch {
        self.with_address(0x1d, place)
    }

    pub fn overflow_until(self, place: &str) -> Sketch {
        self.bytes(&[2, 0xf3]).at(place)
    }

    pub fn transaction_begins(self, place: &str) -> Sketch {
        self.bytes(&[0x99, 0x21]).at(place)
    }

    pub fn transaction_aborts(self, place: &str, handler: &str) -> Sketch {
        self.bytes(&[0x99, 0x22]).at(place).to(handler)
    }

    fn code(&self, start: u64, ops: &[Op]) -> Vec<u8> {
        let mut code = Vec::new();
        for (op, end) in ops.iter().zip((start + 8..).step_by(8)) {
            let relative =
                |opcode, place| fields().bytes(&[opcode]).u32s(&[self.address(place).wrapping_sub(end) as u32]).0;
            let bytes = match *op {
                Op::Work => vec![],
                Op::Call(place) => relative(0xe8, place),
                Op::Jump(place) => relative(0xe9, place),
                Op::CallAny => vec![0xff, 0xd0],
                Op::JumpAny => vec![0xff, 0xe0],
                Op::LongJump => vec![0x48, 0x8b, 0x27, 0xff, 0xe0],
                Op::Return => vec![0xc3],
                Op::SystemCall => vec![0x0f, 0x05],
                Op::Ptwrite => vec![0xf3, 0x0f, 0xae, 0xe0],
            };
            code.extend(vec![0x90; 8 - bytes.len()].into_iter().chain(bytes));
        }
        code.resize(FUNCTION_BYTES as usize, 0xcc);
        code
    }

    fn elf(&self) -> Vec<u8> {
        let (mut text, mut symbols, mut strings) = (Vec::new(), fields().bytes(&[0; 24]), b"\0.text\0".to_vec());
        for (name, ops) in self.functions {
            let start = self.address(name);
            text.extend(self.code(start, ops));
            symbols = symbols.u32s(&[strings.len() as u32]).u16s(&[0x12, 1]).u64s(&[start, 8 * ops.len() as u64]);
            strings.extend(name.bytes().chain([0]));
        }
        let strings = fields().bytes(&strings).pad().0;
        let [text_size, symbols_size, strings_size] = [&text, &symbols.0, &strings].map(|part| part.len() as u64);
        let (symbols_at, strings_at) = (FUNCTION_BYTES + text_size, FUNCTION_BYTES + text_size + symbols_size);
        let mut file = fields().bytes(b"\x7fELF\x02\x01\x01").bytes(&[0; 9]).u16s(&[2, 62]).u32s(&[1]);
        file = file.u64s(&[BASE, 64, strings_at + strings_size]).u32s(&[0]).u16s(&[64, 56, 1, 64, 4, 3]);
        file = file.u32s(&[1, 5]).u64s(&[0, BASE, BASE, symbols_at, symbols_at, 0x1000]);
        file.0.resize(FUNCTION_BYTES as usize, 0);
        file = file.bytes(&text).bytes(&symbols.0).bytes(&strings).bytes(&[0; 64]);
        file = file.u32s(&[1, 1]).u64s(&[6, BASE + FUNCTION_BYTES, FUNCTION_BYTES, text_size, 0, 1, 0]);
        file = file.u32s(&[0, 2]).u64s(&[0, 0, symbols_at, symbols_size]).u32s(&[3, 1]).u64s(&[8, 24]);
        file.u32s(&[0, 3]).u64s(&[0, 0, strings_at, strings_size, 0, 1, 0]).0
    }

    /// A folder with `root/` and the `perf.data` that `record` completes, for thread 7.
    pub fn case_with(&self, mut data: PerfData, record: impl FnOnce(&mut PerfData)) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        record(data.task(7, 7).at(10).comm("sketch").mmap2(BASE, 0x4000, 0, "/sketch"));
        std::fs::create_dir(folder.path().join("root")).unwrap();
        std::fs::write(folder.path().join("root/sketch"), self.elf()).unwrap();
        std::fs::write(folder.path().join("perf.data"), data.file()).unwrap();
        folder
    }

    pub fn case(&self, data: PerfData) -> TempDir {
        self.case_with(data, |data| _ = data.itrace_start().at(1_000_000).trace(&self.packets))
    }
}
