//! The functions that ran and that some names stand for.

use std::cmp::Reverse;
use std::fmt;

use serde_json::{Value, json};

use super::terminal::{fit_name, printable};
use crate::analysis::{CallTree, Filter, Function, UNKNOWN, Weight};
use crate::decode::Session;
use crate::dso::{FunctionNames, Symbol};

/// Each function with what it did itself, most instructions first.
pub struct FunctionList<'a> {
    session: &'a Session,
    rows: Vec<(Function, Weight)>,
}

impl<'a> FunctionList<'a> {
    /// All that ran within `filter`.
    pub fn new(session: &'a Session, filter: &Filter) -> FunctionList<'a> {
        let tree = CallTree::new(session, &Filter { dsos: Vec::new(), ..filter.clone() }, 0);
        let all = tree.functions(&tree.inclusive()).into_iter().map(|(function, (own, _))| (function, own));
        let is_wanted = |(function, own): &(Function, Weight)| {
            own.instructions != 0 && filter.has_linked(session, &function.spot(session))
        };
        let mut rows: Vec<_> = all.filter(is_wanted).collect();
        rows.sort_by_key(|(_, own)| Reverse(own.instructions));
        FunctionList { session, rows }
    }

    pub fn keep(&mut self, names: &FunctionNames) {
        self.rows.retain(|(function, _)| is_named(self.session, *function, names));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn json(&self) -> Value {
        let object = |&(function, own): &(Function, Weight)| {
            let (file, line) = function.source(self.session).unzip();
            json!({
                "name": function.name(self.session), "mangled": function.symbol(self.session).map(|it| it.mangled()),
                "dso": function.dso.map(|dso| self.session.machine.dso(dso).path()), "file": file, "line": line,
                "inlined": function.is_inlined(), "instructions": own.instructions, "calls": own.calls,
            })
        };
        self.rows.iter().map(object).collect()
    }
}

/// Code without a symbol also goes by `[unknown]`.
pub fn is_named(session: &Session, function: Function, names: &FunctionNames) -> bool {
    let spot = function.spot(session);
    spot.is_among(session, names)
        || spot.symbol.is_none_or(Symbol::is_made_up) && names.texts().contains(&UNKNOWN.into())
}

impl fmt::Display for FunctionList<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |function: Function| match function.source(self.session) {
            Some((path, line)) => {
                format!("{} {}:{line}", function.file_name(self.session), path.rsplit('/').next().unwrap_or(&path))
            }
            None => function.file_name(self.session).into(),
        };
        let places: Vec<_> = self.rows.iter().map(|(function, _)| printable(&place(*function))).collect();
        let width = places.iter().map(|place| place.chars().count()).max().unwrap_or(0).clamp(5, 40);
        writeln!(out, "{:>12} {:>10}  {:width$}  Function", "Instructions", "Calls", "Where")?;
        for ((function, own), place) in self.rows.iter().zip(places) {
            let start = format!("{:12} {:10}  {place:width$}  ", own.instructions, own.calls);
            let remark = if function.is_inlined() { " (inlined)" } else { "" };
            let name = fit_name(function.name(self.session), start.chars().count() + remark.len());
            writeln!(out, "{start}{name}{remark}")?;
        }
        Ok(())
    }
}
