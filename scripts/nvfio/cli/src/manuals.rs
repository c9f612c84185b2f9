//! The man pages and shell completions that an installation brings.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

/// Writes them for `command`, where each belongs under a `share` folder.
pub(super) fn write(mut command: clap::Command, share: &Path) -> Result<()> {
    // Completions would offer hidden subcommands too.
    let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    command = clap::Command::new("nvfio")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .subcommands(shown);

    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command.clone(), pages)?;

    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "nvfio"),
        (Shell::Zsh, "zsh/site-functions", "_nvfio"),
        (Shell::Fish, "fish/vendor_completions.d", "nvfio.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "nvfio", &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(name), script)?;
    }
    Ok(())
}
