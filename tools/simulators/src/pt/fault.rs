//! Where a program that died of a signal took its last exception.

use super::run::{Block, Exit, Run};

/// Reads the address of a fatal SIGSEGV from QEMU's `strace` log, whose last line is then such as
/// `--- SIGSEGV {si_signo=SIGSEGV, si_code=1, si_addr=0x0000414141414141} ---`.
pub fn bad_address(log: &str) -> Option<u64> {
    let fields = log.lines().last()?.strip_prefix("--- SIGSEGV ")?;
    let (address, _) = fields.split_once("si_addr=")?.1.split_once('}')?;
    if address == "NULL" { Some(0) } else { u64::from_str_radix(address.strip_prefix("0x")?, 16).ok() }
}

/// A run's last block is the instruction that faulted. QEMU logs none where there is no code, so this adds that one.
///
/// A branch to an unmapped address retires, and the fetch there faults. One to an address that is not canonical
/// faults itself.
pub fn add_failed_fetch(run: &mut Run, address: u64) {
    let last = run.block_at(run.path.len() - 1);
    let is_canonical = matches!(address as i64 >> 47, 0 | -1);
    if is_canonical && !last.exit.leaves_traced_level() && last.can_lead_to(address) {
        let module = run.modules.len();
        run.path.push(run.blocks.len() as u32);
        run.blocks.push(Block { module, insns: vec![address], end: address, target: 0, exit: Exit::FallThrough });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the instruction `code`, at 0x10, faults if the signal names `si_addr`.
    fn faults_at(code: &[u8], si_addr: &str) -> u64 {
        let mut run =
            Run { blocks: vec![Block::decode(64, 0, code, 0x10, 1).unwrap()], path: vec![0], ..Run::default() };
        let log = format!("7 getpid() = 7\n--- SIGSEGV {{si_signo=SIGSEGV, si_code=1, si_addr={si_addr}}} ---\n");
        add_failed_fetch(&mut run, bad_address(&log).unwrap());
        run.block_at(run.path.len() - 1).insns[0]
    }

    #[test]
    fn a_branch_to_nowhere_faults_at_its_target() {
        assert_eq!(faults_at(&[0xc3], "0x0000414141414141"), 0x4141_4141_4141);
        assert_eq!(faults_at(&[0xff, 0xd0], "NULL"), 0);
    }

    #[test]
    fn a_load_a_push_and_a_return_that_is_not_canonical_fault_themselves() {
        assert_eq!(faults_at(&[0x8b, 0x00], "NULL"), 0x10);
        assert_eq!(faults_at(&[0xe8, 0x20, 0, 0, 0], "0x00007fff00000ff8"), 0x10);
        assert_eq!(faults_at(&[0xc3], "0x4141414141414141"), 0x10);
    }
}
