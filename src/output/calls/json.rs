//! `calls --json`.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::contrast::{CallPath, Contrast};
use super::{Call, Calls, NoSuchCall};
use crate::analysis::calls::CallEvents;

impl Calls<'_> {
    /// What [`explain`](Self::explain) says.
    pub fn json(&self, slowest: usize) -> Result<Value, NoSuchCall> {
        let at = |percent| self.percentile(percent).map(|call| call.duration);
        let durations = at(0).map(|min| {
            json!({ "min": min, "median": at(50), "mean": self.mean().0, "p90": at(90), "p99": at(99), "max": at(100) })
        });
        let function = |(Reverse(calls), name, file)| json!({ "name": name, "dso": file, "calls": calls });
        let explained = |contrast: &Contrast| {
            let paths = Value::from_iter(contrast.notable().into_iter().map(|path| self.path_json(path)));
            json!({ "call": self.call_json(&contrast.pair[0]), "typical": self.call_json(&contrast.pair[1]), "paths": paths })
        };
        let unit = if CallEvents::are_timed(self.session) { self.session.clock_kind().unit() } else { "instructions" };
        Ok(json!({
            "name": self.query.name, "calls": self.count, "unfinished": self.unfinished,
            "found_running": self.found_running, "unit": unit, "durations": durations,
            "functions": Value::from_iter(self.matches().into_iter().map(function)),
            "slowest": Value::from_iter(self.slowest.iter().rev().map(|call| self.call_json(call))),
            "explained": Value::from_iter(self.contrasts(slowest)?.iter().map(explained)),
        }))
    }

    fn call_json(&self, call: &Call) -> Value {
        let [off_cpu, untraced, in_interrupts] = call.waits;
        json!({
            "call": self.name_of(call), "tid": call.tid, "index": call.id.index, "start": call.start.0,
            "duration": call.duration, "instructions": call.instructions, "finished": !self.is_cut(call),
            "own": call.own_time(), "off_cpu": off_cpu, "untraced": untraced, "in_interrupts": in_interrupts,
        })
    }

    fn path_json(&self, path: &CallPath) -> Value {
        let [own, typical] = path.costs;
        json!({
            "function": self.step_name(path.step), "depth": path.depth, "time": own.time, "calls": own.calls,
            "typical_time": typical.time, "typical_calls": typical.calls,
        })
    }
}
