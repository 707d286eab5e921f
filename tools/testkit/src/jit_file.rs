//! Writes jitdump files for tests.

pub struct JitFile(pub Vec<u8>);

impl JitFile {
    pub fn new(made: u64, uses_tsc: bool) -> JitFile {
        let header = [0x4a69_5444, 1, 40, 62, 0, 7].map(u32::to_le_bytes).concat();
        JitFile([header, words(&[made, uses_tsc.into()])].concat())
    }

    fn record(mut self, kind: u32, time: u64, body: &[u8]) -> JitFile {
        self.0.extend([kind, 16 + body.len() as u32].map(u32::to_le_bytes).concat());
        self.0.extend(words(&[time]));
        self.0.extend(body);
        self
    }

    pub fn load(self, time: u64, index: u64, address: u64, name: &str, code: &[u8]) -> JitFile {
        let fields = words(&[7 << 32 | 7, address, address, code.len() as u64, index]);
        self.record(0, time, &[&fields, name.as_bytes(), b"\0", code].concat())
    }

    pub fn moved(self, time: u64, index: u64, from: u64, to: u64, size: u64) -> JitFile {
        self.record(1, time, &words(&[7 << 32 | 7, to, from, to, size, index]))
    }

    pub fn lines(self, address: u64, entries: &[(u64, u64, &[u8])]) -> JitFile {
        let mut body = words(&[address, entries.len() as u64]);
        for &(address, line, file) in entries {
            body.extend([&words(&[address, line]), file, b"\0"].concat());
        }
        self.record(2, 0, &body)
    }
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
