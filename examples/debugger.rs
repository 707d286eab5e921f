//! A debugger's reverse stepping: the instructions that led up to the end of a trace, the newest first.
//!
//! `cargo run --example debugger` steps through a small trace of its own.
//! `cargo run --example debugger TRACE PID` takes raw Intel PT, and reads the code of a stopped process as it is needed.

use std::collections::VecDeque;
use std::error::Error;
use std::fs::File;
use std::os::unix::fs::FileExt;

use unspool_memory::{Address, Flags, Gap, TraceDecoder, pt};

/// How many instructions can be stepped back through.
const HISTORY: usize = 20;

/// One instruction that ran.
struct Executed {
    address: Address,
    /// Calls less returns since the start of the trace. A command such as `reverse-next` skips what is deeper.
    depth: i64,
}

/// The last instructions of a trace. The iterator decodes as it goes, so a long trace takes no more memory.
fn history(decoder: &mut TraceDecoder, trace: &[u8]) -> VecDeque<Result<Executed, Gap>> {
    let (mut history, mut depth) = (VecDeque::new(), 0);
    for block in decoder.blocks(trace) {
        match block {
            Ok(block) => {
                history.extend(
                    block.instructions().map(|(start, _)| Ok(Executed { address: block.address + start, depth })),
                );
                let flags = block.shape.flags();
                if !flags.intersects(Flags::SYSTEM | Flags::INTERRUPT) {
                    depth += i64::from(flags.contains(Flags::CALL)) - i64::from(flags.contains(Flags::RETURN));
                }
            }
            Err(gap) => history.push_back(Err(gap)),
        }
        history.drain(..history.len().saturating_sub(HISTORY));
    }
    history
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut decoder = TraceDecoder::new(pt::Config::default())?;
    let trace = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [trace, pid] => {
            let memory = File::open(format!("/proc/{}/mem", pid.parse::<u32>()?))?;
            decoder.read_pages_with(move |address, page| memory.read_exact_at(page, address.0).is_ok())?;
            std::fs::read(trace)?
        }
        [] => {
            // 1000: call 1007; syscall. 1007: dec ecx; jnz 1007; ret
            decoder.add_code(Address(0x1000), &[0xe8, 2, 0, 0, 0, 0x0f, 0x05, 0xff, 0xc9, 0x75, 0xfc, 0xc3])?;
            // PSB, PSBEND, TIP.PGE 1000, TNT for the loop twice and the return, TIP.PGD
            [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x31, 0x00, 0x10, 0b1_1010, 0x01]].concat()
        }
        _ => return Err("usage: debugger [TRACE PID]".into()),
    };

    let history = history(&mut decoder, &trace);
    let outermost = history.iter().flatten().map(|executed| executed.depth).min().unwrap_or(0);
    for (steps_back, entry) in history.iter().rev().enumerate() {
        match entry {
            Ok(Executed { address, depth }) => {
                println!("{steps_back:3}  {}{address:#x}", "  ".repeat((depth - outermost) as usize));
            }
            Err(gap) => println!("{steps_back:3}  {gap}"),
        }
    }
    Ok(())
}
