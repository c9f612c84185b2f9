//! Each way to install, used from outside the checkout and removed again.

use std::fs;
use std::path::Path;
use std::process::Command;

use nvfio_testkit::{Finished, on_host, repository, run, run_in_guest, shell};
use tempfile::TempDir;

const VERIFY: &str = "--name=a --rw=write --size=1m --verify=crc32c";

fn install(from: &Path, arguments: &[&str]) -> Finished {
    run(Command::new(from.join("scripts/install")).args(arguments))
}

#[track_caller]
fn assert_complete(prefix: &Path) {
    for pattern in [
        "include/nvfio.h",
        "share/nvfio/fio-jobs/modes.fio",
        "share/nvfio/fio-jobs/queue-depth.toml",
        "share/man/man1/nvfio.1*",
        "share/man/man1/nvfio-sweep.1*",
        "share/bash-completion/completions/nvfio",
        "share/zsh/*/_nvfio",
        "share/fish/vendor_completions.d/nvfio.fish",
    ] {
        run(Command::new("sh").args(["-c", &format!("test -s {pattern}")]).current_dir(prefix))
            .succeeded();
    }
}

#[test]
fn an_installation_under_a_prefix_outlives_its_checkout() {
    let folder = TempDir::new().unwrap();
    let (checkout, prefix) = (folder.path().join("checkout"), folder.path().join("my prefix"));
    fs::create_dir(&checkout).unwrap();
    let needed = "cp -r --parents scripts/install scripts/lib engine/include fio-jobs docs \
                  README.md LICENSE-* target/release/nvfio target/release/libnvfio.so \"$0\"";
    run(Command::new("sh").args(["-c", needed]).arg(&checkout).current_dir(repository()))
        .succeeded();
    fs::create_dir_all(prefix.join("bin")).unwrap();
    fs::write(prefix.join("bin/theirs"), "").unwrap();
    let arguments = ["--no-build", "--prefix", prefix.to_str().unwrap()];

    install(&checkout, &arguments).succeeded();
    install(&checkout, &arguments).succeeded().said(&["add", "to your PATH"]);
    fs::remove_dir_all(checkout).unwrap();

    assert_complete(&prefix);
    let script = format!(
        r#"PATH=$0/bin:$PATH
        test "$(nvfio engine-path)" = "$0/lib/libnvfio.so"
        fio --ioengine="$(nvfio engine-path)" --filename=sim {VERIFY}
        nvfio sweep --vm --suite queue-depth --quick --modes iommufd --page-sizes 2m --iodepths 4 \
            --cpus 1 --repeat 1 --out results
        test -s results/report.html
        . "$0/share/bash-completion/completions/nvfio"
        COMP_WORDS=(nvfio doc) COMP_CWORD=1; _nvfio nvfio doc nvfio; echo "completes $COMPREPLY"
        "$0/share/nvfio/uninstall""#
    );
    run(Command::new("bash").args(["-ec", &script]).arg(&prefix).current_dir(&folder))
        .succeeded()
        .said(&["iommufd", "completes doctor"]);
    assert_eq!(run(Command::new("find").current_dir(prefix)).stdout, ".\n./bin\n./bin/theirs\n");
}

/// In the guest, where changes to the system are thrown away.
#[test]
fn system_wide_and_from_a_package() {
    if on_host() {
        run(Command::new(repository().join("scripts/package")).arg("--no-build")).succeeded();
        run_in_guest(&[]);
        return;
    }
    let works_without_the_checkout = |prefix: &str| {
        assert_complete(Path::new(prefix));
        let script = format!(
            "mount -t tmpfs none \"$0\"; cd /tmp; PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin
             nvfio engine-path; nvfio bind 01:00.0 --mode iommufd
             fio --ioengine=libnvfio.so --filename=0000.01.00.0 {VERIFY}"
        );
        run(Command::new("unshare").args(["--mount", "sh", "-ec", &script]).arg(repository()))
            .succeeded()
            .said(&[&format!("{prefix}/lib/libnvfio.so"), "err= 0"]);
    };

    install(repository(), &["--no-build"]).succeeded();
    works_without_the_checkout("/usr/local");
    install(repository(), &["--uninstall"]).succeeded();
    assert_eq!(
        shell("find /usr/local/bin /usr/local/lib /usr/local/share -maxdepth 1 -name '*nvfio*'"),
        ""
    );
    install(repository(), &["--uninstall"]).failed_with(&["nothing is installed"]);

    let package =
        shell(&format!("ls -t '{}'/target/nvfio_*.deb | head -n 1", repository().display()));
    let depends = shell(&format!("dpkg-deb --field '{package}' Depends"));
    assert!(depends.contains("libc6") && !depends.contains("fio"), "{depends}");
    shell(&format!("dpkg --no-triggers --install '{package}'"));
    works_without_the_checkout("/usr");
    shell("test -s /usr/share/nvfio/source/nvfio.tar.gz; rm /usr/bin/fio");
    let without_fio = "unset FIO; PATH=/usr/bin; nvfio doctor sim; nvfio fio-path";
    assert!(shell(without_fio).ends_with("/usr/libexec/nvfio/fio"));
    shell("dpkg --no-triggers --remove nvfio");
    assert!(!Path::new("/usr/bin/nvfio").exists() && !Path::new("/usr/share/nvfio").exists());
}
