//! The letters of `--itrace`, as perf reads them.

use std::iter::Peekable;
use std::str::Chars;

use crate::recording::Recording;

/// How far apart the samples of instructions and cycles are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

impl Default for Period {
    fn default() -> Period {
        Period::Nanoseconds(100_000)
    }
}

bitflags::bitflags! {
    /// The kinds of sample other than branches, and of error, that a letter each asks for.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Wanted: u16 {
        const INSTRUCTIONS = 1;
        const CYCLES = 1 << 1;
        const TRANSACTIONS = 1 << 2;
        const PAYLOADS = 1 << 3;
        const POWER = 1 << 4;
        const COUNTERS = 1 << 5;
        const INTERRUPTS = 1 << 6;
        const ERRORS = 1 << 7;
        const OVERFLOW_ERRORS = 1 << 8;
        const LOST_ERRORS = 1 << 9;
        const ALL_ERRORS = Self::ERRORS.bits() | Self::OVERFLOW_ERRORS.bits() | Self::LOST_ERRORS.bits();
    }
}

/// Which branches are samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Branches {
    #[default]
    None,
    All,
    Calls,
    Returns,
    CallsAndReturns,
}

impl Branches {
    /// As in perf, `c` and `r` narrow `b` whichever comes first.
    fn and(self, more: Branches) -> Branches {
        match (self, more) {
            (Branches::None, one) | (Branches::All, one) | (one, Branches::All) => one,
            _ if self == more => self,
            _ => Branches::CallsAndReturns,
        }
    }
}

/// Which samples get a call chain, or a branch stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackRequest {
    /// The most entries for the samples that are made from the trace, and for recorded samples that have none. Zero
    /// where none are wanted.
    pub synthesised: usize,
    pub recorded: usize,
}

impl StackRequest {
    #[inline]
    pub fn size(self) -> usize {
        self.synthesised.max(self.recorded)
    }

    /// perf has one size for both, the last that was given.
    fn resized(self, size: usize) -> StackRequest {
        let [synthesised, recorded] = [self.synthesised, self.recorded].map(|old| if old == 0 { 0 } else { size });
        StackRequest { synthesised, recorded }
    }
}

/// How the trace's timestamps are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Timestamps {
    #[default]
    AsRecorded,
    /// For perf's time, although the recording does not say that they are.
    Trusted,
    Ignored,
}

/// Which samples to make, and what they hold. The default is nothing at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Itrace {
    pub wanted: Wanted,
    pub period: Period,
    pub branches: Branches,
    pub callchains: StackRequest,
    pub branch_stacks: StackRequest,
    pub skip: u64,
    pub quickness: u8,
    pub approximate_ipc: bool,
    timestamps: Timestamps,
    /// No letter asks for the rest; options and fields of the output do. With this, a branch stack holds only what its
    /// thread has done since its last one.
    pub disjoint_stacks: bool,
    pub call_depth: bool,
    pub ipc: bool,
}

/// Letters that perf would not take either, or that we lack.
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
            'i' | 'y' => {
                self.wanted |= if letter == 'i' { Wanted::INSTRUCTIONS } else { Wanted::CYCLES };
                self.period = period(rest)?.unwrap_or(self.period);
            }
            'b' => self.branches = self.branches.and(Branches::All),
            'c' => self.branches = self.branches.and(Branches::Calls),
            'r' => self.branches = self.branches.and(Branches::Returns),
            'x' => self.wanted |= Wanted::TRANSACTIONS,
            'w' => self.wanted |= Wanted::PAYLOADS,
            'p' => self.wanted |= Wanted::POWER,
            'o' => self.wanted |= Wanted::COUNTERS,
            'I' => self.wanted |= Wanted::INTERRUPTS,
            'e' => self.add_errors(rest)?,
            'g' => self.callchains = StackRequest { synthesised: 1, ..self.callchains }.resized(stack_size(rest, 16)?),
            'G' => self.callchains = StackRequest { recorded: 1, ..self.callchains }.resized(stack_size(rest, 16)?),
            'l' => {
                self.branch_stacks =
                    StackRequest { synthesised: 1, ..self.branch_stacks }.resized(stack_size(rest, 64)?)
            }
            'L' => {
                self.branch_stacks = StackRequest { recorded: 1, ..self.branch_stacks }.resized(stack_size(rest, 64)?)
            }
            's' => self.skip = number(rest)?.ok_or("`s` needs the number of samples to skip")?,
            'q' => self.quickness = self.quickness.saturating_add(1),
            'A' => self.approximate_ipc = true,
            'Z' => self.timestamps = Timestamps::Ignored,
            'T' => self.timestamps = self.timestamps.max(Timestamps::Trusted),
            // Cache, TLB and memory events come from Arm SPE. These traces have none to report.
            'f' | 'm' | 't' | 'a' | 'M' | ' ' | ',' => {}
            'd' => return Err("`d`, perf's debug log, is not implemented; `unspool dump` lists the packets".into()),
            _ => return Err(format!("`{letter}` is no option; see `unspool script --help`")),
        }
        Ok(())
    }

    fn add_errors(&mut self, rest: &mut Letters<'_>) -> Result<(), String> {
        self.wanted |= Wanted::ALL_ERRORS;
        while let Some(sign) = rest.next_if(|sign| matches!(sign, '+' | '-')) {
            match rest.next() {
                Some('o') => self.wanted.set(Wanted::OVERFLOW_ERRORS, sign == '+'),
                Some('l') => self.wanted.set(Wanted::LOST_ERRORS, sign == '+'),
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
        match self.timestamps {
            Timestamps::AsRecorded => {}
            Timestamps::Ignored => {
                recording.ignore_timestamps();
            }
            Timestamps::Trusted => {
                recording.trust_timestamps();
            }
        }
        Ok(())
    }

    pub fn of(wanted: Wanted, branches: Branches) -> Itrace {
        Itrace { wanted, branches, ..Itrace::default() }
    }

    #[inline]
    pub fn wants(&self, kinds: Wanted) -> bool {
        self.wanted.contains(kinds)
    }

    pub fn has_branches(&self) -> bool {
        self.branches != Branches::None
    }

    /// Whether recorded samples are to get a call chain or a branch stack from the trace.
    pub fn completes_recorded(&self) -> bool {
        self.callchains.recorded + self.branch_stacks.recorded != 0
    }

    pub fn has_periodic_samples(&self) -> bool {
        self.wanted.intersects(Wanted::INSTRUCTIONS | Wanted::CYCLES)
    }

    pub fn follows_calls(&self) -> bool {
        self.callchains.size() != 0 || self.call_depth
    }

    /// Whether nothing is asked of the trace.
    pub fn is_off(&self) -> bool {
        self.wanted.is_empty() && !self.has_branches() && !self.completes_recorded()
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
        assert_eq!((itrace.branch_stacks.size(), itrace.callchains.size(), itrace.skip), (16, 32, 5));
        assert_eq!(itrace.wanted, Wanted::INSTRUCTIONS | Wanted::ERRORS | Wanted::LOST_ERRORS);
        let branches = ["b", "cb", "br", "rbc", "cc"].map(|letters| Itrace::parse(letters).unwrap().branches);
        use Branches::*;
        assert_eq!(branches, [All, Calls, Returns, CallsAndReturns, Calls]);
    }

    #[test]
    fn what_is_wrong_is_named() {
        for (letters, named) in [("bk", "`k`"), ("d", "`d`"), ("l2000", "2000"), ("i5x", "ends in"), ("s", "`s`")] {
            assert!(Itrace::parse(letters).unwrap_err().to_string().contains(named), "{letters}");
        }
    }
}
