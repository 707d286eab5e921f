//! How users name calls: `submit`, `book.cc:10..20`, and one call such as `submit#4500`.

use crate::analysis::calls::SourceLine;
use crate::dso::FunctionNames;

/// What is timed.
#[derive(Clone)]
pub enum CallTarget {
    Function(FunctionNames),
    /// Each way from the first line to the second.
    Stretch([SourceLine; 2]),
}

/// What follows the `#`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallChoice {
    Slowest,
    /// Each thread numbers its calls from zero.
    Numbered {
        index: u64,
        tid: Option<i32>,
    },
}

/// All calls of a function, or one of them.
#[derive(Clone)]
pub struct CallQuery {
    /// Without the choice.
    pub name: String,
    pub target: CallTarget,
    pub choice: Option<CallChoice>,
}

impl CallChoice {
    fn parse(text: &str) -> Option<CallChoice> {
        let (index, tid) = match text.split_once('@') {
            _ if text.eq_ignore_ascii_case("slowest") => return Some(CallChoice::Slowest),
            Some((index, tid)) => (index, Some(tid.parse().ok()?)),
            None => (text, None),
        };
        Some(CallChoice::Numbered { index: index.parse().ok()?, tid })
    }
}

impl CallQuery {
    pub fn new(text: &str) -> CallQuery {
        let text = text.trim();
        let chosen = text.rsplit_once('#').and_then(|(name, choice)| Some((name, CallChoice::parse(choice)?)));
        let name = chosen.map_or(text, |(name, _)| name.trim());
        let stretch = name.match_indices("..").find_map(|(at, _)| {
            let first = SourceLine::parse(&name[..at])?;
            first.parse_next(&name[at + 2..]).map(|last| CallTarget::Stretch([first, last]))
        });
        let target = stretch.unwrap_or_else(|| CallTarget::Function(FunctionNames::new([name])));
        CallQuery { name: name.into(), target, choice: chosen.map(|(_, choice)| choice) }
    }
}

#[cfg(test)]
#[test]
fn a_name_may_hold_hashes_and_dots() {
    let read = |text| {
        let query = CallQuery::new(text);
        (query.name, matches!(query.target, CallTarget::Stretch(_)), query.choice)
    };
    let numbered = |index, tid| Some(CallChoice::Numbered { index, tid });
    assert!(read("f()::{lambda()#1}") == ("f()::{lambda()#1}".into(), false, None));
    assert!(
        read(" printf(char const*, ...)#7@42 ") == ("printf(char const*, ...)".into(), false, numbered(7, Some(42)))
    );
    assert!(read("a.c:3..../b.c:9#0") == ("a.c:3..../b.c:9".into(), true, numbered(0, None)));
    assert!(read("a.c:3..9#Slowest") == ("a.c:3..9".into(), true, Some(CallChoice::Slowest)));
}
