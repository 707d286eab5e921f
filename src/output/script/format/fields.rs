//! `-F`: which fields each type of event prints.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Fields: u64 {
        const COMM = 1;
        const TID = 1 << 1;
        const PID = 1 << 2;
        const TIME = 1 << 3;
        const CPU = 1 << 4;
        const EVENT = 1 << 5;
        const TRACE = 1 << 6;
        const IP = 1 << 7;
        const SYM = 1 << 8;
        const DSO = 1 << 9;
        const DSOFF = 1 << 10;
        const ADDR = 1 << 11;
        const SYMOFF = 1 << 12;
        const PERIOD = 1 << 13;
        const BRSTACK = 1 << 14;
        const BRSTACKSYM = 1 << 15;
        const BRSTACKOFF = 1 << 16;
        const CALLINDENT = 1 << 17;
        const INSN = 1 << 18;
        const INSNLEN = 1 << 19;
        const SYNTH = 1 << 20;
        const MISC = 1 << 21;
        const IPC = 1 << 22;
        const MACHINE_PID = 1 << 23;
        const VCPU = 1 << 24;
        const FLAGS = 1 << 25;
        const WEIGHT = 1 << 26;
        const DISASM = 1 << 27;
        const BRSTACKINSN = 1 << 28;
        const BRSTACKINSNLEN = 1 << 29;
        const BRSTACKDISASM = 1 << 30;
        const SRCLINE = 1 << 31;
        const SRCCODE = 1 << 32;
    }
}

/// perf's other fields.
const NOT_IMPLEMENTED: &str = "iregs uregs data_src bpf-output phys_addr metric tod data_page_size code_page_size \
    ins_lat cgroup retire_lat brcntr";

/// The types of event that `-F TYPE:...` tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Hardware,
    Software,
    Tracepoint,
    Cache,
    Raw,
    Breakpoint,
    Synthesized,
    Other,
}

impl EventType {
    pub const ALL: [EventType; 8] = [
        EventType::Hardware,
        EventType::Software,
        EventType::Tracepoint,
        EventType::Cache,
        EventType::Raw,
        EventType::Breakpoint,
        EventType::Synthesized,
        EventType::Other,
    ];

    fn named(name: &str) -> Option<EventType> {
        let names = ["hw", "sw", "trace", "", "raw", "break", "synth"];
        names.iter().position(|known| !known.is_empty() && *known == name).map(|index| EventType::ALL[index])
    }

    fn default_fields(self) -> Fields {
        let start = Fields::COMM | Fields::TID | Fields::CPU | Fields::TIME | Fields::EVENT;
        let place = Fields::IP | Fields::SYM | Fields::SYMOFF | Fields::DSO;
        match self {
            EventType::Tracepoint => start | Fields::TRACE,
            EventType::Synthesized => start | place | Fields::SYNTH,
            EventType::Raw => start | place | Fields::PERIOD | Fields::ADDR | Fields::WEIGHT,
            _ => start | place | Fields::PERIOD,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub fields: Fields,
    /// Those that the user named, and so must not be dropped in silence.
    pub named: Fields,
    pub changed: bool,
}

/// The fields of each [`EventType`].
#[derive(Clone, Debug)]
pub struct FieldChoices([Choice; 8]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("-F {list}: {problem}")]
pub struct BadFields {
    list: String,
    problem: String,
}

impl Default for FieldChoices {
    fn default() -> FieldChoices {
        FieldChoices(EventType::ALL.map(|kind| Choice {
            fields: kind.default_fields(),
            named: Fields::empty(),
            changed: false,
        }))
    }
}

impl FieldChoices {
    pub fn of(&self, kind: EventType) -> Choice {
        self.0[kind as usize]
    }

    /// Whether the user named any of `fields` for any type.
    pub fn names_any(&self, fields: Fields) -> bool {
        self.0.iter().any(|choice| choice.named.intersects(fields))
    }

    /// Shows as text whatever instructions would be shown as bytes.
    pub fn disassemble(&mut self) {
        for Choice { fields, .. } in &mut self.0 {
            fields.set(Fields::DISASM, fields.intersects(Fields::INSN | Fields::DISASM));
            fields.set(Fields::BRSTACKDISASM, fields.intersects(Fields::LISTINGS));
            fields.remove(Fields::INSN);
        }
    }

    /// Applies the argument of one `-F`.
    pub fn apply(&mut self, list: &str) -> Result<(), BadFields> {
        self.try_apply(list).map_err(|problem| BadFields { list: list.into(), problem })
    }

    fn try_apply(&mut self, list: &str) -> Result<(), String> {
        let (only, words) = match list.split_once(':') {
            Some((kind, words)) => {
                (Some(EventType::named(kind).ok_or("the types are hw, sw, trace, raw, break and synth")?), words)
            }
            None if list.is_empty() => return Err("name at least one field".into()),
            None => (None, list),
        };
        let words: Vec<&str> = words.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
        let signed = words.iter().filter(|word| word.starts_with(['+', '-'])).count();
        if signed != 0 && signed != words.len() {
            return Err("either every field has + or -, or none has".into());
        }
        for (kind, choice) in EventType::ALL.into_iter().zip(&mut self.0) {
            let applies = only.is_none_or(|only| only == kind);
            if applies && signed == 0 {
                // As in perf, `flags` is one switch for all types, which only `-flags` turns off.
                *choice = Choice { fields: choice.fields & Fields::FLAGS, named: Fields::empty(), changed: true };
            }
            for word in &words {
                let field = field_named(word.trim_start_matches(['+', '-']))?;
                if field == Fields::FLAGS || applies && (field != Fields::TRACE || kind == EventType::Tracepoint) {
                    choice.fields.set(field, !word.starts_with('-'));
                    choice.named.set(field, !word.starts_with('-'));
                    choice.changed |= field != Fields::FLAGS;
                }
            }
        }
        Ok(())
    }
}

fn field_named(name: &str) -> Result<Fields, String> {
    Fields::from_name(&name.to_ascii_uppercase()).ok_or_else(|| {
        if NOT_IMPLEMENTED.split(' ').any(|known| known == name) {
            return format!("the field `{name}` is not implemented");
        }
        format!("`{name}` is no field; the fields are {}", Fields::all().names())
    })
}

impl Fields {
    /// Each of these lists the instructions of a branch stack.
    pub const LISTINGS: Fields = Fields::BRSTACKINSN.union(Fields::BRSTACKINSNLEN).union(Fields::BRSTACKDISASM);

    /// As `-F` takes them.
    pub fn names(self) -> String {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(lists: &[&str]) -> Result<FieldChoices, BadFields> {
        let mut choices = FieldChoices::default();
        lists.iter().try_for_each(|list| choices.apply(list)).map(|()| choices)
    }

    #[test]
    fn a_list_replaces_and_signs_adjust() {
        let choices = after(&["tid,ip,sym", "-sym,+addr", "synth:comm"]).unwrap();
        assert_eq!(choices.of(EventType::Hardware).fields, Fields::TID | Fields::IP | Fields::ADDR);
        assert_eq!(choices.of(EventType::Synthesized).fields, Fields::COMM);
    }

    #[test]
    fn what_is_wrong_is_named() {
        for (list, named) in [("ip,+sym", "either"), ("uregs", "`uregs` is not implemented"), ("pip", "`pip` is no")] {
            assert!(after(&[list]).unwrap_err().to_string().contains(named), "{list}");
        }
    }
}
