//! docs/reference.md, made from the help of the flags and of the engine's options.

use clap::builder::PossibleValue;
use clap::{Arg, Command};
use nvfio_interface::OPTIONS;

const INTRODUCTION: &str = "\
# Reference of flags and options

This page lists what `nvfio help COMMAND` and `fio --enghelp=$(nvfio engine-path)` print. To change it, change
that help, and run `nvfio print-reference >docs/reference.md`.

Sizes take `k`, `m`, `g` and `t`, also as `MB` or `MiB`, and each is 1024 times the one before. Times take `ns`, `us`,
`ms`, `s`, `m` and `h`, and a bare number is seconds. Lists take commas.
";

/// The page, in Markdown.
pub(super) fn page(mut nvfio: Command) -> String {
    nvfio = nvfio.disable_help_flag(true).disable_help_subcommand(true);
    nvfio.build();
    let commands = nvfio.get_subcommands().filter(|command| !command.is_hide_set());
    let options = OPTIONS.iter().map(|option| {
        format!(
            "| `{}` | {} |\n",
            option.name.to_string_lossy(),
            cell(&option.help.to_string_lossy())
        )
    });
    format!(
        "{INTRODUCTION}{}\n## The engine's options\n\n| option | meaning |\n| --- | --- |\n{}",
        commands.map(section).collect::<String>(),
        options.collect::<String>()
    )
}

fn section(command: &Command) -> String {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string);
    let about = about.unwrap_or_default().replacen("\n\n", ". ", 1);
    let mut text = format!("\n## nvfio {}\n\n{}\n", command.get_name(), sentence(&about));
    let arguments: Vec<_> = command.get_arguments().filter(|arg| !arg.is_hide_set()).collect();
    let mut headings: Vec<Option<&str>> = Vec::new();
    for heading in arguments.iter().map(|argument| argument.get_help_heading()) {
        if !headings.contains(&heading) {
            headings.push(heading);
        }
    }
    for heading in headings {
        text += &heading.map(|heading| format!("\n### {heading}\n")).unwrap_or_default();
        text += "\n| flag | meaning |\n| --- | --- |\n";
        let under_it = arguments.iter().filter(|argument| argument.get_help_heading() == heading);
        text.extend(under_it.map(|argument| row(argument)));
    }
    text
}

fn row(argument: &Arg) -> String {
    let help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string);
    let mut meaning = sentence(&help.unwrap_or_default());
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let values = values.iter().filter(|value| !value.is_hide_set()).map(possible_value);
        meaning += &listed("Values", values);
        let defaults = argument.get_default_values().iter();
        meaning += &listed("Default", defaults.map(|value| format!("`{}`", value.display())));
    }
    let aliases = argument.get_visible_aliases().unwrap_or_default();
    meaning += &listed("Also spelt", aliases.iter().map(|alias| format!("`--{alias}`")));
    format!("| `{argument}` | {} |\n", cell(&meaning))
}

fn possible_value(value: &PossibleValue) -> String {
    let help = value.get_help().map(|help| format!(" ({help})"));
    format!("`{}`{}", value.get_name(), help.unwrap_or_default())
}

fn listed(label: &str, items: impl Iterator<Item = String>) -> String {
    let items = items.collect::<Vec<_>>().join(", ");
    if items.is_empty() { items } else { format!(" {label}: {items}.") }
}

/// clap takes the full stop off a short help.
fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace("\n\n", "\n").replace('\n', "<br>")
}
