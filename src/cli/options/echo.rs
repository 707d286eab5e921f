//! The options that this process was given, for output that tells how to run it again.

use clap::Command;
use clap::parser::ValueSource;

use crate::output::html::GivenOption;

/// Those of `command`, in their long forms. What the environment gave is among them.
pub fn given_options(mut command: Command) -> Vec<GivenOption> {
    let name = command.get_name().to_owned();
    let words = std::env::args_os().skip(1).skip_while(|word| *word != *name);
    let Ok(matches) = command.try_get_matches_from_mut(words) else { return Vec::new() };
    let mut options = Vec::new();
    for argument in command.get_arguments() {
        let (id, selects) = (argument.get_id().as_str(), argument.get_help_heading() == Some("Selecting"));
        let (Some(long), Ok(Some(occurrences))) = (argument.get_long(), matches.try_get_raw_occurrences(id)) else {
            continue;
        };
        for values in occurrences.filter(|_| matches.value_source(id) != Some(ValueSource::DefaultValue)) {
            let values: Vec<_> = values.map(|value| value.to_string_lossy()).collect();
            let value = argument.get_action().takes_values().then(|| values.join(","));
            options.push(GivenOption { flag: format!("--{long}"), value, selects });
        }
    }
    options
}
