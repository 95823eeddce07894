//! Holds the commands and their flags to the list of those that users were promised.

use clap::{Arg, Command, CommandFactory};

use super::arguments::Arguments;

fn spelling(own: &Arg) -> String {
    let name = own.get_long().map_or_else(|| own.get_id().as_str().to_uppercase(), |long| format!("--{long}"));
    let value = if own.get_action().takes_values() && !own.is_positional() { " VALUE" } else { "" };
    format!("{name}{value}{}", if own.is_required_set() { ", required" } else { "" })
}

fn lines(path: &str, command: &Command) -> Vec<String> {
    let flags = command.get_arguments().filter(|own| !own.is_hide_set()).map(|own| format!("{path} {}", spelling(own)));
    let inner = command.get_subcommands().filter(|own| !own.is_hide_set());
    flags.chain(inner.flat_map(|own| lines(&format!("{path} {}", own.get_name()), own))).collect()
}

#[test]
fn it_is_as_promised() {
    let now = lines("windtunnel", &Arguments::command());
    let promised = Vec::from_iter(include_str!("../../tests/commands.txt").lines().map(String::from));
    let beyond = |all: &[String], other: &[String]| {
        Vec::from_iter(all.iter().filter(|own| !other.contains(own)).map(String::as_str)).join("\n")
    };
    let (lost, new) = (beyond(&promised, &now), beyond(&now, &promised));
    assert!(lost.is_empty(), "users rely on these:\n{lost}");
    assert!(new.is_empty(), "add these to tests/commands.txt, if they are to last:\n{new}");
}
