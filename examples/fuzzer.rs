//! A coverage-guided fuzzer's loop: run the target, decode its trace into a bitmap, keep the inputs that reach new cells.
//!
//! `cargo run --example fuzzer`
//!
//! So that it runs on any machine, [`run_traced`] writes the packets that Intel PT would. A real fuzzer runs the target
//! there, and takes them from the AUX buffer of `perf_event_open` or from its hypervisor.

use unspool_memory::{Address, Error, TraceDecoder, pt};

const ENTRY: u64 = 0x40_1000;
const PASSWORD: &[u8; 4] = b"FUZZ";

/// For each byte of the password, `cmp byte [rdi + n], BYTE; jne out`. Then `syscall`, and at `out` another.
fn target_code() -> Vec<u8> {
    let test = |(index, &byte): (u8, &u8)| [0x80, 0x7f, index, byte, 0x75, 6 * (3 - index) + 2];
    (0..).zip(PASSWORD).flat_map(test).chain([0x0f, 0x05, 0x0f, 0x05]).collect()
}

/// Returns the trace of one run, and whether the target accepted the input.
fn run_traced(input: &[u8; 4]) -> (Vec<u8>, bool) {
    let matches = input.iter().zip(PASSWORD).take_while(|(given, wanted)| given == wanted).count();
    let is_accepted = matches == PASSWORD.len();
    // A TNT packet holds a 1, a bit for each `jne` that ran, and a 0.
    let tnt = if is_accepted { 1 << 5 } else { (2 << matches | 1) << 1 };
    let (psb, psb_end, enable, disable) = ([0x02, 0x82].repeat(8), [0x02, 0x23], 0xd1, 0x01);
    ([&psb[..], &psb_end, &[enable], &ENTRY.to_le_bytes(), &[tnt, disable]].concat(), is_accepted)
}

fn main() -> Result<(), Error> {
    let mut decoder = TraceDecoder::new(pt::Config::default())?;
    decoder.add_code(Address(ENTRY), &target_code())?;

    let (mut corpus, mut seen, mut map) = (vec![[0; 4]], vec![false; 1 << 10], vec![0; 1 << 10]);
    let mut random = 1u64;
    for run in 1..1_000_000 {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let [.., parent, index, byte] = random.to_le_bytes();
        let mut input = corpus[usize::from(parent) % corpus.len()];
        input[usize::from(index) % 4] = byte;

        let (trace, is_accepted) = run_traced(&input);
        map.fill(0);
        match decoder.bitmap(&trace, &mut map) {
            // After an overflow the coverage has holes, so the run proves nothing.
            Err(Error::Gaps { .. }) => continue,
            result => result?,
        }

        if map.iter().zip(&seen).any(|(count, seen)| *count != 0 && !seen) {
            map.iter().zip(&mut seen).for_each(|(count, seen)| *seen |= *count != 0);
            println!("run {run}: new coverage from \"{}\"", input.escape_ascii());
            corpus.push(input);
        }
        if is_accepted {
            println!("the target accepts \"{}\"", input.escape_ascii());
            return Ok(());
        }
    }
    panic!("coverage did not lead to the password");
}
