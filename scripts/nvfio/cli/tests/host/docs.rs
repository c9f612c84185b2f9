//! Holds the manual's flag tables against `--help`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nvfio_testkit::repository;

use crate::support::command;

type Flags = BTreeMap<String, BTreeSet<String>>;

fn leading_word(text: &str) -> String {
    text.chars().take_while(|&letter| letter.is_ascii_alphanumeric() || letter == '-').collect()
}

fn flags_in_help() -> Flags {
    let overview = command("--help").stdout;
    let listing = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listing = listing.take_while(|line| !line.is_empty());
    let subcommands = listing.map(|line| leading_word(&line[2..])).filter(|name| !name.is_empty());
    let flags_of = |subcommand: String| {
        let help = command(&format!("help {subcommand}")).stdout;
        // "      --flag" or "  -f, --flag"; descriptions are indented further.
        let flags =
            help.lines().filter_map(|line| line.get(6..).filter(|rest| rest.starts_with("--")));
        (subcommand, flags.map(leading_word).filter(|flag| flag != "--help").collect())
    };
    subcommands.filter(|name| name != "help").map(flags_of).collect()
}

/// A table belongs to the subcommands that the nearest heading above it names.
fn collect_flags(page: &str, flags: &mut Flags) {
    let mut headings: Vec<(usize, Vec<String>)> = Vec::new();
    let mut in_code = false;
    for line in page.lines() {
        in_code ^= line.starts_with("```");
        if line.starts_with('#') && !in_code {
            let level = line.find(' ').unwrap_or(0);
            headings.retain(|(outer, _)| *outer < level);
            headings.push((level, line.split("`nvfio ").skip(1).map(leading_word).collect()));
        } else if let Some(row) = line.strip_prefix("| `").filter(|row| row.starts_with("--")) {
            let named = headings.iter().rev().find(|(_, subcommands)| !subcommands.is_empty());
            for subcommand in named.iter().flat_map(|(_, subcommands)| subcommands) {
                flags.entry(subcommand.clone()).or_default().insert(leading_word(row));
            }
        }
    }
}

#[test]
fn the_flag_tables_match_the_help() {
    let mut documented = Flags::new();
    for entry in fs::read_dir(repository().join("docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            collect_flags(&fs::read_to_string(path).unwrap(), &mut documented);
        }
    }
    let real = flags_in_help();
    assert!(real["vm"].contains("--drive"), "the help was not understood: {real:?}");

    let lacking = |has: &Flags, lacks: &Flags| -> Vec<String> {
        let pairs = has.iter().flat_map(|(name, flags)| flags.iter().map(move |flag| (name, flag)));
        pairs
            .filter(|(name, flag)| !lacks.get(*name).is_some_and(|flags| flags.contains(*flag)))
            .map(|(name, flag)| format!("{name} {flag}"))
            .collect()
    };
    let (undocumented, unreal) = (lacking(&real, &documented), lacking(&documented, &real));
    assert!(undocumented.is_empty(), "not in a table under a `nvfio …` heading: {undocumented:?}");
    assert!(unreal.is_empty(), "in the docs but not in --help: {unreal:?}");
}
