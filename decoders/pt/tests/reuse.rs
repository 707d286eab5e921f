//! What a caller may do with a decoder and its caches, without the flow coming out wrong or missing.

use unspool_flow::{
    Address, Cause, Chunk, Decoder, Event, FixedCode, Graphs, Halt, Join, Now, Sink, Step, Targets, Ticks,
};
use unspool_pt::{Config, PtDecoder};

/// dec ecx; jnz 1000; syscall
const LOOP: &[u8] = &[0xff, 0xc9, 0x75, 0xfc, 0x0f, 0x05];
/// nop; dec ecx; jnz 1000; syscall
const LONGER_LOOP: &[u8] = &[0x90, 0xff, 0xc9, 0x75, 0xfb, 0x0f, 0x05];

/// PSB, PSBEND, TIP.PGE 1000, TNT taken and not, TIP.PGD
fn trace() -> Vec<u8> {
    [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x31, 0x00, 0x10, 0b1100, 0x01]].concat()
}

#[derive(Default)]
struct Log(Vec<Step>, Vec<Cause>);

impl Sink for Log {
    fn step(&mut self, step: Step) {
        self.0.push(step);
    }

    fn event(&mut self, _: &Now, event: Event) {
        if let Event::Gap(gap) = event {
            self.1.push(gap.cause);
        }
    }
}

/// The start of each block, and the gaps.
fn decode(
    decoder: &mut PtDecoder,
    graphs: &Graphs,
    targets: &mut Targets,
    code: &[u8],
    trace: &[u8],
) -> (Vec<u64>, Vec<Cause>) {
    let (mut code, mut log) = (FixedCode::new(graphs, [(Address(0x1000), code.to_vec())]), Log::default());
    let chunk = Chunk::new(trace, 0, Join::Restarts, Ticks(0));
    assert_eq!(decoder.run(chunk, u64::MAX, graphs, targets, &mut code, &mut log), Halt::End);
    (log.0.iter().map(|step| graphs.start(step.site()).0).collect(), log.1)
}

fn new() -> PtDecoder {
    PtDecoder::new(Config::default())
}

#[test]
fn caches_serve_other_code_at_the_same_address() {
    let (graphs, other_graphs, targets) = (&Graphs::new().unwrap(), &Graphs::new().unwrap(), &mut Targets::default());
    assert_eq!(decode(&mut new(), graphs, targets, LOOP, &trace()).0, [0x1000, 0x1000, 0x1004]);
    assert_eq!(decode(&mut new(), graphs, targets, LONGER_LOOP, &trace()).0, [0x1000, 0x1000, 0x1005]);
    assert_eq!(decode(&mut new(), other_graphs, targets, LONGER_LOOP, &trace()).0, [0x1000, 0x1000, 0x1005]);
}

#[test]
fn a_decoder_takes_a_second_trace() {
    let (decoder, graphs, targets) = (&mut new(), &Graphs::new().unwrap(), &mut Targets::default());
    assert_eq!(decode(decoder, graphs, targets, LOOP, &trace()), (vec![0x1000, 0x1000, 0x1004], vec![]));
    assert_eq!(decode(decoder, graphs, targets, LONGER_LOOP, &trace()), (vec![0x1000, 0x1000, 0x1005], vec![]));
}

#[test]
fn trace_without_a_psb_is_a_gap() {
    let (graphs, targets) = (&Graphs::new().unwrap(), &mut Targets::default());
    assert_eq!(decode(&mut new(), graphs, targets, LOOP, &trace()[18..]), (vec![], vec![Cause::Unsynced]));
    assert_eq!(decode(&mut new(), graphs, targets, LOOP, &[0; 64]), (vec![], vec![]));
}

#[test]
fn one_run_takes_a_chunk_of_any_size() {
    let long = [trace(), vec![0; 17 << 20], trace()].concat();
    let (starts, gaps) = decode(&mut new(), &Graphs::new().unwrap(), &mut Targets::default(), LOOP, &long);
    assert_eq!((starts.len(), gaps), (6, vec![]));
}
