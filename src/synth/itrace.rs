//! The letters of `--itrace`, as perf reads them.

use std::iter::Peekable;
use std::str::Chars;

use crate::recording::Recording;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

/// Which samples to make, and what they hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Itrace {
    pub instructions: bool,
    pub cycles: bool,
    pub period: Period,
    pub branches: bool,
    /// With `branches`, only calls; with `returns` too, both.
    pub calls: bool,
    pub returns: bool,
    pub transactions: bool,
    pub payloads: bool,
    pub power: bool,
    pub counters: bool,
    pub interrupts: bool,
    pub errors: bool,
    pub overflow_errors: bool,
    pub lost_errors: bool,
    pub callchains: bool,
    /// Call chains for recorded samples that have none.
    pub late_callchains: bool,
    pub callchain_size: usize,
    pub branch_stacks: bool,
    /// Branch stacks for recorded samples that have none.
    pub late_branch_stacks: bool,
    pub branch_stack_size: usize,
    /// A branch stack holds only what its thread has done since its last one. No letter asks for it.
    pub disjoint_stacks: bool,
    pub skip: u64,
    pub quickness: u8,
    pub approximate_ipc: bool,
    /// Ignore the trace's time.
    pub timeless: bool,
    /// Take the trace's timestamps for perf's time.
    pub trusts_timestamps: bool,
    /// No letters ask for these two; fields of the output do.
    pub call_depth: bool,
    pub ipc: bool,
}

impl Default for Itrace {
    /// Nothing at all.
    fn default() -> Itrace {
        Itrace {
            instructions: false,
            cycles: false,
            period: Period::Nanoseconds(100_000),
            branches: false,
            calls: false,
            returns: false,
            transactions: false,
            payloads: false,
            power: false,
            counters: false,
            interrupts: false,
            errors: false,
            overflow_errors: false,
            lost_errors: false,
            callchains: false,
            late_callchains: false,
            callchain_size: 16,
            branch_stacks: false,
            late_branch_stacks: false,
            branch_stack_size: 64,
            disjoint_stacks: false,
            skip: 0,
            quickness: 0,
            approximate_ipc: false,
            timeless: false,
            trusts_timestamps: false,
            call_depth: false,
            ipc: false,
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("--itrace={letters}: {problem}")]
pub struct BadLetters {
    letters: String,
    problem: String,
}

type Letters<'a> = Peekable<Chars<'a>>;

impl Itrace {
    /// What `perf script` does without the option.
    pub const FOR_SCRIPT: &str = "cxwpoIe";
    /// What perf's other commands do.
    pub const FOR_SAMPLING: &str = "iybxwpoIe";
    const LARGEST_STACK: u64 = 1024;

    pub fn parse(letters: &str) -> Result<Itrace, BadLetters> {
        let mut itrace = Itrace::default();
        itrace.add(letters)?;
        Ok(itrace)
    }

    /// Letters add to those given before.
    pub fn add(&mut self, letters: &str) -> Result<(), BadLetters> {
        let mut rest = letters.chars().peekable();
        while let Some(letter) = rest.next() {
            self.add_letter(letter, &mut rest).map_err(|problem| BadLetters { letters: letters.into(), problem })?;
        }
        Ok(())
    }

    fn add_letter(&mut self, letter: char, rest: &mut Letters<'_>) -> Result<(), String> {
        match letter {
            'i' => (self.instructions, self.period) = (true, period(rest)?.unwrap_or(self.period)),
            'y' => (self.cycles, self.period) = (true, period(rest)?.unwrap_or(self.period)),
            'b' => self.branches = true,
            'c' => (self.branches, self.calls) = (true, true),
            'r' => (self.branches, self.returns) = (true, true),
            'x' => self.transactions = true,
            'w' => self.payloads = true,
            'p' => self.power = true,
            'o' => self.counters = true,
            'I' => self.interrupts = true,
            'e' => self.add_errors(rest)?,
            'g' => (self.callchains, self.callchain_size) = (true, stack_size(rest, 16)?),
            'G' => (self.late_callchains, self.callchain_size) = (true, stack_size(rest, 16)?),
            'l' => (self.branch_stacks, self.branch_stack_size) = (true, stack_size(rest, 64)?),
            'L' => (self.late_branch_stacks, self.branch_stack_size) = (true, stack_size(rest, 64)?),
            's' => self.skip = number(rest)?.ok_or("`s` needs the number of samples to skip")?,
            'q' => self.quickness = self.quickness.saturating_add(1),
            'A' => self.approximate_ipc = true,
            'Z' => self.timeless = true,
            'T' => self.trusts_timestamps = true,
            // Cache, TLB and memory events come from Arm SPE. These traces have none to report.
            'f' | 'm' | 't' | 'a' | 'M' | ' ' | ',' => {}
            'd' => return Err("`d`, perf's debug log, is not implemented; `unspool dump` lists the packets".into()),
            _ => return Err(format!("`{letter}` is no option; see `unspool script --help`")),
        }
        Ok(())
    }

    fn add_errors(&mut self, rest: &mut Letters<'_>) -> Result<(), String> {
        (self.errors, self.overflow_errors, self.lost_errors) = (true, true, true);
        while let Some(sign) = rest.next_if(|sign| matches!(sign, '+' | '-')) {
            match rest.next() {
                Some('o') => self.overflow_errors = sign == '+',
                Some('l') => self.lost_errors = sign == '+',
                _ => return Err("`e` takes `-o` to hide overflows and `-l` to hide lost data".into()),
            }
        }
        Ok(())
    }

    /// Sets how the trace's time is to be taken, which has to be done before the recording is indexed.
    pub fn apply_to(&self, recording: &mut Recording) -> Result<(), BadLetters> {
        if self.quickness != 0 && recording.trace.as_ref().is_some_and(|trace| !trace.has_quick_decode()) {
            return Err(BadLetters { letters: "q".into(), problem: "a quick decode is only for Intel PT".into() });
        }
        if self.timeless {
            recording.ignore_timestamps();
        } else if self.trusts_timestamps {
            recording.trust_timestamps();
        }
        Ok(())
    }

    pub fn has_periodic_samples(&self) -> bool {
        self.instructions || self.cycles
    }

    pub fn follows_calls(&self) -> bool {
        self.callchains || self.late_callchains || self.call_depth
    }

    /// Whether nothing is asked of the trace.
    pub fn is_off(&self) -> bool {
        let events = self.transactions || self.payloads || self.power || self.counters || self.interrupts;
        let late = self.late_callchains || self.late_branch_stacks;
        !(self.has_periodic_samples() || self.branches || self.errors || events || late)
    }
}

fn number(rest: &mut Letters<'_>) -> Result<Option<u64>, String> {
    while rest.next_if(|letter| matches!(letter, ' ' | ',')).is_some() {}
    let digits: String = std::iter::from_fn(|| rest.next_if(char::is_ascii_digit)).collect();
    (!digits.is_empty()).then(|| digits.parse().map_err(|_| format!("{digits} is too large"))).transpose()
}

fn stack_size(rest: &mut Letters<'_>, default: usize) -> Result<usize, String> {
    match number(rest)? {
        None => Ok(default),
        Some(size @ 1..=Itrace::LARGEST_STACK) => Ok(size as usize),
        Some(size) => Err(format!("a stack has 1 to {} entries, not {size}", Itrace::LARGEST_STACK)),
    }
}

fn period(rest: &mut Letters<'_>) -> Result<Option<Period>, String> {
    let Some(count) = number(rest)? else { return Ok(None) };
    while rest.next_if(|letter| matches!(letter, ' ' | ',')).is_some() {}
    let scale = match rest.next() {
        Some('i') => return Ok(Some(Period::Instructions(count))),
        Some('t') => return Ok(Some(Period::Ticks(count))),
        None => return Ok(Some(Period::Nanoseconds(count))),
        Some('n') => Some(1),
        Some('u') => Some(1_000),
        Some('m') => Some(1_000_000),
        Some(_) => None,
    };
    let scale = scale.filter(|_| rest.next() == Some('s')).ok_or("a period ends in i, t, ns, us or ms")?;
    Ok(Some(Period::Nanoseconds(count.saturating_mul(scale))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_have_units() {
        let period = |letters| Itrace::parse(letters).unwrap().period;
        assert_eq!(period("i"), Period::Nanoseconds(100_000));
        assert_eq!(period("i7ib"), Period::Instructions(7));
        assert_eq!(period("y 3 t"), Period::Ticks(3));
        assert_eq!(period("i2msg"), Period::Nanoseconds(2_000_000));
    }

    #[test]
    fn letters_take_sizes_and_flags() {
        let itrace = Itrace::parse("i100il16g32e-os5").unwrap();
        assert_eq!((itrace.branch_stack_size, itrace.callchain_size, itrace.skip), (16, 32, 5));
        assert_eq!((itrace.errors, itrace.overflow_errors, itrace.lost_errors), (true, false, true));
    }

    #[test]
    fn what_is_wrong_is_named() {
        for (letters, named) in [("bk", "`k`"), ("d", "`d`"), ("l2000", "2000"), ("i5x", "ends in"), ("s", "`s`")] {
            assert!(Itrace::parse(letters).unwrap_err().to_string().contains(named), "{letters}");
        }
    }
}
