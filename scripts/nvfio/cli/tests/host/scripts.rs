//! The scripts' library, with stand-ins for the programs that reach outside.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use nvfio_testkit::{Finished, repository, run, shell};
use tempfile::TempDir;

const BASIC_TOOLS: &str =
    "bash cat dirname env flock gzip ls make mkdir mv realpath rm sed sh sort tar";

/// A machine that has only basic tools, and the programs that a test writes.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        for tool in BASIC_TOOLS.split(' ') {
            symlink(shell(&format!("command -v {tool}")), home.path().join(tool)).unwrap();
        }
        Self(home)
    }

    fn with(self, program: &str, script: &str) -> Self {
        let path = self.0.path().join(program);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    fn run(&self, script: &str) -> Finished {
        let library = ". \"$0/common.sh\"; . \"$0/packages.sh\"; . \"$0/fio.sh\"; PATH=$HOME";
        let mut bash = Command::new(self.0.path().join("bash"));
        bash.args(["-c", &format!("{library}; {script}")]).arg(repository().join("scripts/lib"));
        run(bash.env_clear().env("HOME", self.0.path()).env("PATH", self.0.path()))
    }
}

#[test]
fn only_missing_packages_are_installed_and_they_are_named() {
    let debian = Machine::new()
        .with("apt-get", "echo \"apt-get $*\"")
        .with("sudo", "\"$@\"")
        .with("cargo", "")
        .with("rustc", "echo 'rustc 1.63.0'")
        .with("flex", "");
    debian.run("need_packages flex bison rustc-web").succeeded().said(&[
        "installing missing packages: bison rustc-web\n",
        "--no-install-recommends bison rustc-web\n",
    ]);

    let debian = debian.with("rustup", "");
    debian.run("need_packages rustc-web").failed_with(&["rustup update"]);
    let debian = debian.with("rustc", "echo 'rustc 1.100.0 (0 2030-01-01)'");
    assert_eq!(debian.run("need_packages flex rustc-web").succeeded().stderr, "");
}

#[test]
fn other_distributions_get_a_list() {
    Machine::new().run("need_tools_for build guest").failed_with(&[
        "equivalents",
        "gcc",
        "qemu-system-x86",
        "rustup provides",
    ]);
}

#[test]
fn without_a_source_package_fio_comes_from_upstream_once() {
    let machine = Machine::new()
        .with("fio", "echo fio-3.42")
        .with("release/fio/configure", "echo >config-host.h")
        .with("release/fio/Makefile", "FIO-VERSION-FILE: ; echo >$@")
        .with("curl", "echo \"curl $*\" >&2; tar -C \"$HOME/release\" -czf archive fio");

    let first = machine.run("fio_source");
    first.succeeded().said(&["/refs/tags/fio-3.42.tar.gz"]);
    assert!(Path::new(first.stdout.trim()).join("config-host.h").exists());

    let offline = machine.with("curl", "exit 6");
    assert_eq!(offline.run("fio_source").succeeded().stdout, first.stdout);
    let offline = offline.with("fio", "echo fio-3.28");
    offline.run("fio_source").failed_with(&["source of fio 3.28", "FIO_SRC"]);
    offline.run("FIO_SRC=$HOME fio_source").failed_with(&["has no fio.h"]);
    offline
        .with("fio", "echo fio-3.36-12-gabcd")
        .run("fio_source")
        .failed_with(&["no fio release"]);
}

#[test]
fn two_builds_take_turns() {
    let copy = TempDir::new().unwrap();
    let tool = "#!/bin/sh\\necho begin >>log; sleep 0.3; echo end >>log\\n";
    let log = shell(&format!(
        "cd {0}; mkdir scripts bin; cp -r {1}/Cargo.toml .; cp -r {1}/scripts/build {1}/scripts/lib scripts
         printf '{tool}' >bin/make; printf '#!/bin/sh' >bin/cargo; chmod +x bin/*
         export PATH=$PWD/bin:$PATH; scripts/build & scripts/build; wait $!; cat log",
        copy.path().display(),
        repository().display()
    ));
    assert_eq!(log, "begin\nend\nbegin\nend");
}
