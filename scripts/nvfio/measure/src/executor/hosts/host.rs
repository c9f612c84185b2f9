//! The entries of `--host`.

use std::str::FromStr;

use anyhow::{Error, Result, ensure};

const URI: &str = "ssh://";

/// A machine as `ssh` names it, with any drives that only it has.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SshHost {
    pub(super) destination: String,
    pub(super) devices: Vec<String>,
}

impl SshHost {
    /// In messages, and of its folder.
    pub(super) fn name(&self) -> &str {
        self.destination.strip_prefix(URI).unwrap_or(&self.destination)
    }

    /// A host that is named several times, each with a drive, has them all.
    pub(super) fn merged(entries: &[Self]) -> Result<Vec<Self>> {
        let mut hosts: Vec<Self> = Vec::new();
        for entry in entries {
            let Some(host) = hosts.iter_mut().find(|host| host.name() == entry.name()) else {
                hosts.push(entry.clone());
                continue;
            };
            ensure!(
                !host.devices.is_empty() && !entry.devices.is_empty(),
                "--host names {} twice",
                host.name()
            );
            host.devices.extend_from_slice(&entry.devices);
        }
        Ok(hosts)
    }
}

impl FromStr for SshHost {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (destination, device) =
            text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        let host = Self {
            destination: destination.into(),
            devices: device.into_iter().map(String::from).collect(),
        };
        // ssh may hand the name to a shell, as in a ProxyCommand.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@:[]".contains(letter);
        let starts_well = |part: &str| !part.is_empty() && !part.starts_with(['-', '.']);
        ensure!(
            host.name().chars().all(is_plain)
                && host.name().split('@').all(starts_well)
                && device != Some(""),
            "write HOST, USER@HOST or ssh://USER@HOST:PORT, with =DEV after it if its drive is another. \
             Any other name needs a Host entry in ssh's configuration"
        );
        Ok(host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_neither_an_option_nor_a_command_nor_a_path() {
        for text in
            ["", "-oProxyCommand=id", "a@-b", "a b", "a;b", "$(id)", "..", "a/b", "a=", "ssh://"]
        {
            assert!(text.parse::<SshHost>().is_err(), "{text}");
        }
        let entries =
            ["ssh://me@[::1]:2222", "b=01:00.0", "b=/dev/nvme1n1"].map(|it| it.parse().unwrap());
        let hosts = SshHost::merged(&entries).unwrap();
        assert_eq!(Vec::from_iter(hosts.iter().map(SshHost::name)), ["me@[::1]:2222", "b"]);
        assert_eq!(hosts[1].devices, ["01:00.0", "/dev/nvme1n1"]);
        assert!(SshHost::merged(&[entries[0].clone(), entries[0].clone()]).is_err());
    }
}
