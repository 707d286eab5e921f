//! Every flag that perf 7.3 lists in its help is either ours too, or refused by name.

use crate::support::command::{refusal, run, unspool};

const SCRIPT: &str = "-a --all-cpus -c --comms -C --cpu --debug-mode -D --dump-raw-trace -F --fields -f --force -g \
    --gen-script -G --hide-call-graph -i --input -I --show-info -k --vmlinux -L --Latency -l --list -s --script -S \
    --symbols -v --verbose --addr-range --addr2line --call-ret-trace --call-trace --deltatime --demangle \
    --demangle-kernel --dlarg --dlfilter --dsos --dump-unsorted-raw-trace --full-source-path --graph-function \
    --guest-code --guestkallsyms --guestmodules --guestmount --guestvmlinux --header --header-only --inline \
    --insn-trace --itrace --kallsyms --list-dlfilters --max-blocks --max-stack --merge-callchains --ns \
    --per-event-dump --pid --reltime --show-bpf-events --show-cgroup-events --show-kernel-path --show-lost-events \
    --show-mmap-events --show-namespace-events --show-on-off-events --show-round-events --show-switch-events \
    --show-task-events --show-text-poke-events --stitch-lbr --stop-bt --switch-off --switch-on --symfs --tid --time \
    --unwind-style --xed";

const REPORT: &str = "-b --branch-stack -c --comms -C --cpu -d --dsos -D --dump-raw-trace -F --fields -f --force -g \
    --call-graph -G --inverted -H --hierarchy -i --input -I --show-info -k --vmlinux -M --disassembler-style -m \
    --modules -n --show-nr-samples -p --parent -q --quiet -s --sort -S --symbols -t --field-separator -T --threads -U \
    --hide-unresolved -v --verbose -w --column-widths -x --exclude-other --addr2line --addr2line-style --asm-raw \
    --branch-history --children --demangle --demangle-kernel --disable-order --full-source-path --group \
    --group-sort-idx --header --header-only --ignore-callees --ignore-vmlinux --inline --itrace --kallsyms --latency \
    --max-stack --mem-mode --mmaps --ns --objdump --parallelism --percent-limit --percent-type --percentage --pid \
    --prefix --prefix-strip --pretty --raw-trace --samples --show-cpu-utilization --show-on-off-events \
    --show-ref-call-graph --show-total-period --skip-empty --socket-filter --source --stats --stdio --stdio-color \
    --stitch-lbr --switch-off --switch-on --symbol-filter --symfs --tasks --tid --time --time-quantum --total-cycles \
    --tui --unwind-style";

const INJECT: &str = "-b --build-ids -B --mmap2-buildids -f --force -i --input --jit -k --vmlinux -o --output -s \
    --sched-stat -v --verbose --aslr --buildid-all --convert-callchain --guest-data --guestmount --ignore-vmlinux \
    --itrace --kallsyms --known-build-ids --mmap2-buildid-all --strip --unwind-style --vm-time-correlation";

#[test]
fn each_of_perfs_flags_is_in_our_help_or_refused_by_name() {
    for (command, flags) in [("script", SCRIPT), ("report", REPORT), ("inject", INJECT)] {
        let help = run(unspool().args([command, "-h"])).out;
        let heads = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let ours: Vec<_> =
            heads.flat_map(|line| line.trim().split("  ").next().unwrap().split([' ', ',', '['])).collect();
        for flag in flags.split(' ').filter(|flag| !ours.contains(flag)) {
            let said = refusal(unspool().args([command, flag, "-i", "perf.data"]));
            assert!(said.contains(&format!("`perf {command} {flag}`")) && said.contains("not implemented"), "{said}");
        }
    }
}

#[test]
fn a_refusal_names_the_flag_however_it_is_written() {
    for (words, named) in [
        ("script -d -i perf.data", "--debug-mode"),
        ("inject -i perf.data -j", "--jit"),
        ("script -fv", "--verbose"),
        ("report --pretty=raw", "--pretty"),
        ("report -w1,2", "--column-widths"),
    ] {
        let said = refusal(unspool().args(words.split(' ')));
        assert!(said.contains(named) && said.contains("not implemented"), "{words}: {said}");
    }
    for words in ["script --no-such-flag", "inject -j 0", "script -d a.so --time", "summary --stats"] {
        assert!(!refusal(unspool().args(words.split(' '))).contains("not implemented"), "{words}");
    }
}
