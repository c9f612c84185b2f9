//! All hosts together: none starts before each is ready, and then none waits for another.

use std::convert::Infallible;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use nvfio_host::process::Interrupt;
use nvfio_report::{HostsFolder, printable};
use nvfio_util::{in_parallel, lock};

use super::connection::Connection;
use super::copy::{BuildCopy, lacks};
use super::host::SshHost;
use super::inputs::Inputs;
use crate::executor::order::{Design, Executor, Order};
use crate::protocol::{AtStake, Caller, Ending, Message, Readiness};

/// Each takes three of the 1024 files that a process may usually have open.
const MOST_HOSTS: usize = 256;

#[derive(Args)]
#[command(next_help_heading = "Other machines")]
pub struct HostOptions {
    /// Run on these machines at once, through ssh. HOST=DEV names a drive in place of --device
    #[arg(long = "host", value_name = "LIST", value_delimiter = ',', group = "where")]
    hosts: Vec<SshHost>,

    /// The command that reaches a host, such as 'ssh -F lab.conf' [default: ssh]
    #[arg(long, value_name = "COMMAND", requires = "hosts")]
    ssh: Option<String>,

    /// The command that starts nvfio on a host, such as 'sudo nvfio'. Unless it names a path, a host
    /// that lacks this build gets a copy for the run [default: nvfio]
    #[arg(long, value_name = "COMMAND", requires = "hosts")]
    host_nvfio: Option<String>,
}

/// Has the agent on each host run the command. It is there that the experiment is made.
pub struct HostsExecutor {
    pub options: HostOptions,
    pub inputs: Inputs,
    pub resumes: bool,
    /// The command has `--device`, and `--vm`.
    pub names_devices: bool,
    pub uses_guest: bool,
}

impl Executor for HostsExecutor {
    fn execute(self: Box<Self>, order: Order<'_>, _: Design<'_>) -> Result<Ending> {
        let hosts = SshHost::merged(&self.options.hosts)?;
        self.check_hosts(&hosts)?;
        if !order.is_dry_run {
            HostsFolder::check(&order.caller.out, self.resumes)?;
        }
        let interrupt = Interrupt::catch()?;
        let ready = self.get_ready(&hosts, &order, &interrupt);
        if interrupt.happened() {
            return Ok(Ending::Interrupted);
        }
        let (connections, readiness): (Vec<_>, Vec<_>) = ready?.into_iter().unzip();
        if order.is_dry_run {
            return Ok(Ending::Planned(plans(&hosts, &readiness)));
        }
        confirm_destruction(&hosts, &readiness, order.destroy_data.unwrap_or_default())?;

        let mut folder =
            HostsFolder::open(&order.caller.out, order.caller.command.clone(), self.resumes)?;
        let results =
            hosts.iter().map(|host| folder.start(host.name())).collect::<Result<Vec<_>>>()?;
        let folder = Mutex::new(folder);
        let all = hosts.iter().zip(connections).zip(&results);
        let unfinished = in_parallel(all, |((host, connection), results)| {
            let problem = connection.run(results, &interrupt).err().map(|error| error.to_string());
            let unfinished = problem.is_some().then(|| host.name().to_owned());
            lock(&folder).set_problem(host.name(), problem).map(|()| unfinished)
        })?;
        Ok(match Vec::from_iter(unfinished.into_iter().flatten()) {
            _ if interrupt.happened() => Ending::Interrupted,
            names if names.is_empty() => Ending::Finished(None),
            names => Ending::Stopped(format!("{} did not finish", names.join(", "))),
        })
    }
}

impl HostsExecutor {
    fn check_hosts(&self, hosts: &[SshHost]) -> Result<()> {
        ensure!(
            hosts.len() <= MOST_HOSTS,
            "--host takes at most {MOST_HOSTS} machines. Split the list"
        );
        for host in hosts {
            let (name, has_own) = (host.name(), !host.devices.is_empty());
            ensure!(
                !has_own || !self.uses_guest,
                "--vm makes its own drives. Remove that of {name}"
            );
            ensure!(
                has_own || self.names_devices || self.uses_guest,
                "{name} has no drive. Pass --device, or write {name}=DEV"
            );
        }
        Ok(())
    }

    /// Fails unless every host is ready.
    fn get_ready(
        &self,
        hosts: &[SshHost],
        order: &Order,
        interrupt: &Interrupt,
    ) -> Result<Vec<(Connection, Readiness)>> {
        let connections =
            hosts.iter().zip(self.options.connect(hosts, order.version, interrupt)?);
        let arguments =
            order.caller.command.iter().map(|it| self.inputs.redirect(it).into()).collect();
        let caller = Caller { arguments, terminal: false, ..order.caller.clone() };
        let Ok(checks) = in_parallel(connections, |(host, connection)| {
            let command =
                Message::Command { caller: caller.clone(), devices: host.devices.clone() };
            let checked = connection.check(&self.inputs, command, interrupt);
            Ok::<_, Infallible>(
                checked.map_err(|error| anyhow!("\n       {}: {error}", host.name())),
            )
        });
        let errors: Vec<_> =
            checks.iter().filter_map(|it| Some(it.as_ref().err()?.to_string())).collect();
        ensure!(
            errors.is_empty(),
            "{} of {} hosts are not ready, and none was changed{}\n       \
             Put that right, or leave them out of --host",
            errors.len(),
            hosts.len(),
            errors.concat()
        );
        checks.into_iter().collect()
    }
}

impl HostOptions {
    pub fn is_given(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// Starts the agent on each: its own if that is this `version`, and otherwise a copy.
    fn connect(
        &self,
        hosts: &[SshHost],
        version: &str,
        interrupt: &Interrupt,
    ) -> Result<Vec<Connection>> {
        let nvfio = words("--host-nvfio", self.host_nvfio.as_deref().unwrap_or("nvfio"))?;
        let with = |word: &str| [&nvfio[..], &[word.to_owned()]].concat();
        let before_nvfio = nvfio.strip_suffix(&["nvfio".to_owned()]);
        let are_lacking = in_parallel(hosts, |host| {
            let ask = self.ssh_to(host, &with("--version"))?;
            anyhow::Ok(before_nvfio.is_some() && lacks(version, ask, interrupt))
        })?;
        let copy = are_lacking.contains(&true).then(BuildCopy::of_this_command).transpose()?;
        let open = |(host, is_lacking): (&SshHost, bool)| {
            let (command, preamble) = match copy.as_ref().filter(|_| is_lacking).zip(before_nvfio) {
                Some((copy, before)) => (copy.command(before), copy.bytes.clone()),
                None => (with("agent"), Default::default()),
            };
            Connection::open(host.name(), self.ssh_to(host, &command)?, preamble)
        };
        hosts.iter().zip(are_lacking).map(open).collect()
    }

    fn ssh_to(&self, host: &SshHost, remote: &[String]) -> Result<Command> {
        let ssh = words("--ssh", self.ssh.as_deref().unwrap_or("ssh"))?;
        let mut command = Command::new(&ssh[0]);
        // Many prompts at once could not be answered.
        command.args(&ssh[1..]).args(["-T", "-o", "BatchMode=yes", &host.destination]);
        command.arg(shlex::try_join(remote.iter().map(String::as_str))?);
        Ok(command)
    }
}

fn words(flag: &str, command: &str) -> Result<Vec<String>> {
    let words = shlex::split(command).filter(|words| !words.is_empty());
    words.with_context(|| format!("{flag} is no command: check its quotes"))
}

/// One address leads to another drive on each machine, so only a serial says which is meant.
fn confirm_destruction(
    hosts: &[SshHost],
    readiness: &[Readiness],
    serials: &[String],
) -> Result<()> {
    let drives: Vec<(&SshHost, &AtStake)> = hosts
        .iter()
        .zip(readiness)
        .flat_map(|(host, it)| std::iter::repeat(host).zip(&it.at_stake))
        .collect();
    let line = |(host, drive): &(&SshHost, &AtStake)| {
        let unnamed =
            if serials.is_empty() || drive.is_among(serials) { "" } else { " (not named)" };
        format!("\n       {}: {}{unnamed}", host.name(), printable(&drive.description))
    };
    let mut all: Vec<_> = drives.iter().filter_map(|(_, drive)| drive.serial.as_deref()).collect();
    let remedy = if all.len() < drives.len() {
        "A drive whose serial is unknown cannot be named. Give it to the kernel: nvfio release DEV"
            .into()
    } else {
        all.dedup();
        let list = printable(&all.join(","));
        format!("If these are the right drives, pass --destroy-data={}", shlex::try_quote(&list)?)
    };
    ensure!(
        drives.iter().all(|(_, drive)| drive.is_among(serials)),
        "this run writes, trims or preconditions, and would destroy the data on{}\n       {remedy}",
        drives.iter().map(line).collect::<String>()
    );
    Ok(())
}

fn plans(hosts: &[SshHost], readiness: &[Readiness]) -> String {
    let plan = |(host, readiness): (&SshHost, &Readiness)| {
        let drives =
            readiness.at_stake.iter().map(|it| format!("# It would overwrite {}", it.description));
        let lines = readiness.plan.iter().flat_map(|plan| plan.lines()).map(String::from);
        let lines = [format!("# Host {}", host.name())].into_iter().chain(lines).chain(drives);
        Vec::from_iter(lines.map(|line| printable(&line))).join("\n")
    };
    Vec::from_iter(hosts.iter().zip(readiness).map(plan)).join("\n\n")
}
