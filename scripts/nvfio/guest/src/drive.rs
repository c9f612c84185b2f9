//! An emulated NVMe drive: the `--drive` syntax, and QEMU's options for it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use nvfio_driver::Format;
use nvfio_driver::sim::DriveFormat;
use nvfio_driver::units::parse_size;
use serde_json::{Value, json};

use crate::qemu::{Qemu, escape};

const KEYS: &str = "size=, block-size=, null, file=, serial=, mdts=, queue-pairs=, namespaces=, \
                    multipath, iops=, fail-read=, fail-write=";

/// Where a drive keeps its data.
#[derive(Clone, Debug, PartialEq)]
enum Backing {
    /// A sparse file that goes with the guest.
    Scratch,
    /// Nowhere: commands complete at once.
    Null,
    File(PathBuf),
}

/// One drive of the guest. Parse it from a `--drive` specification.
#[derive(Clone, Debug)]
pub struct EmulatedDrive {
    backing: Backing,
    size: Option<u64>,
    block_size: u64,
    serial: Option<String>,
    mdts: Option<u8>,
    queue_pairs: Option<u16>,
    pub(crate) namespaces: u8,
    format: DriveFormat,
    multipath: bool,
    iops: Option<u32>,
    /// blkdebug's name for the direction, and the 512-byte sector.
    faults: Vec<(&'static str, u64)>,
}

impl FromStr for EmulatedDrive {
    type Err = Error;

    fn from_str(specification: &str) -> Result<Self> {
        let mut drive = Self {
            backing: Backing::Scratch,
            size: None,
            block_size: 512,
            serial: None,
            mdts: None,
            queue_pairs: None,
            namespaces: 1,
            format: DriveFormat::default(),
            multipath: false,
            iops: None,
            faults: Vec::new(),
        };
        for setting in specification.split(',').filter(|setting| !setting.is_empty()) {
            drive.set(setting).map_err(|error| anyhow::anyhow!("{setting}: {error}"))?;
        }
        drive.check()?;
        Ok(drive)
    }
}

impl EmulatedDrive {
    fn set(&mut self, setting: &str) -> Result<()> {
        match setting.split_once('=').map_or((setting, None), |(key, value)| (key, Some(value))) {
            ("null" | "file", _) if self.backing != Backing::Scratch => {
                bail!("a drive takes one of null and file=")
            }
            ("null", None) => self.backing = Backing::Null,
            ("file", Some(path)) => self.backing = Backing::File(path.into()),
            ("size", Some(size)) => self.size = Some(parse_size(size)?),
            ("block-size", Some(size)) => self.block_size = parse_size(size)?,
            ("serial", Some(serial)) => self.serial = Some(serial.into()),
            ("mdts", Some(exponent)) => self.mdts = Some(exponent.parse()?),
            ("queue-pairs", Some(count)) => self.queue_pairs = Some(count.parse()?),
            ("namespaces", Some(count)) => self.namespaces = count.parse()?,
            ("multipath", None) => self.multipath = true,
            ("iops", Some(limit)) => self.iops = Some(limit.parse()?),
            ("fail-read", Some(sector)) => self.faults.push(("read", sector.parse()?)),
            ("fail-write", Some(sector)) => self.faults.push(("write", sector.parse()?)),
            _ if self.format.set(setting)? => {}
            _ => bail!("no such setting. A drive takes {KEYS}, {}", DriveFormat::SETTINGS),
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.block_size.is_power_of_two() && self.block_size >= 512,
            "block-size must be a power of two, from 512"
        );
        ensure!(
            self.size.is_none_or(|size| size > 0 && size.is_multiple_of(self.block_size)),
            "size must be a positive multiple of the block size, {}",
            self.block_size
        );
        self.format.check(self.block_size).map_err(Error::msg)?;
        ensure!(self.iops != Some(0), "iops must be at least 1");
        ensure!(
            self.serial.as_ref().is_none_or(|serial| (1..=20).contains(&serial.len())),
            "a serial has 1 to 20 characters"
        );
        if let Backing::File(path) = &self.backing {
            ensure!(
                self.size.is_none() && self.namespaces == 1,
                "file= gives one namespace of the file's own size: drop size= and namespaces="
            );
            ensure!(
                path.is_file(),
                "{} is not a regular file. Make one with: truncate -s 1G FILE",
                path.display()
            );
        }
        Ok(())
    }

    /// The user's file behind it, if there is one.
    pub fn file(&self) -> Option<&Path> {
        if let Backing::File(path) = &self.backing { Some(path) } else { None }
    }

    /// As the guest's drive of this `number`, from 1.
    pub fn serial(&self, number: usize) -> String {
        self.serial.clone().unwrap_or_else(|| format!("nvfio{number}"))
    }

    /// Plugs the drive into a root port of its own, which gives it bus `number` and its own
    /// IOMMU group.
    pub(crate) fn attach(&self, number: usize, qemu: &mut Qemu) -> Result<()> {
        let port = qemu.root_port(number);
        let serial = escape(&self.serial(number));
        let mut controller = format!("nvme,id=drive{number},bus={port},serial={serial}");
        if self.multipath || self.has_placement() {
            let mut subsystem = format!("nvme-subsys,id=subsystem{number},nqn=nvfio{number}");
            if self.has_placement() {
                let handles = self.format.placement_ids;
                subsystem += &format!(",fdp=on,fdp.nrg=1,fdp.nruh={handles},fdp.runs=96M");
            }
            qemu.device(subsystem);
            controller += &format!(",subsys=subsystem{number}");
        }
        if let Some(mdts) = self.mdts {
            controller += &format!(",mdts={mdts}");
        }
        if let Some(count) = self.queue_pairs {
            controller += &format!(",max_ioqpairs={count}");
        }
        qemu.device(controller);
        if let Some(iops) = self.iops {
            qemu.option("-object", format!("throttle-group,id=limit{number},x-iops-total={iops}"));
        }

        let format = self.format_options();
        for nsid in 1..=self.namespaces {
            let name = format!("disk{number}n{nsid}");
            let mut disk = self.disk(number, qemu)?;
            disk["node-name"] = json!(name);
            disk["discard"] = json!("unmap");
            qemu.option("-blockdev", disk.to_string());
            qemu.device(format!("nvme-ns,bus=drive{number},nsid={nsid},drive={name},{format}"));
        }
        Ok(())
    }

    /// Of its namespaces' blocks.
    pub fn format(&self) -> Format {
        self.format.blocks(self.block_size.try_into().unwrap_or(usize::MAX))
    }

    /// Only a newer QEMU has that.
    pub(crate) fn has_placement(&self) -> bool {
        self.format.placement_ids > 0
    }

    fn format_options(&self) -> String {
        let Self { block_size, format, .. } = self;
        let DriveFormat { metadata_size, pi_type, most_open, most_active, .. } = format;
        let [extended, first] = [format.is_extended, format.is_pi_first].map(u8::from);
        let mut options = format!(
            "logical_block_size={block_size},physical_block_size={block_size},\
             ms={metadata_size},mset={extended},pi={pi_type},pil={first}"
        );
        if format.has_wide_guard {
            options += ",pif=2";
        }
        if let Some(size) = format.zone_size {
            options += &format!(
                ",zoned=on,zoned.zone_size={size},zoned.zone_capacity={},\
                 zoned.max_open={most_open},zoned.max_active={most_active}",
                format.zone_capacity.unwrap_or(size)
            );
        }
        if self.has_placement() {
            let handles: Vec<_> = (0..format.placement_ids).map(|it| it.to_string()).collect();
            options += &format!(",fdp.ruhs={}", handles.join(";"));
        }
        options
    }

    /// The stack of QEMU block drivers under one namespace.
    fn disk(&self, number: usize, qemu: &mut Qemu) -> Result<Value> {
        let size = self.size.unwrap_or(1 << 30);
        let mut disk = match &self.backing {
            Backing::Null => json!({"driver": "null-co", "size": size}),
            Backing::File(path) => json!({"driver": "file", "filename": path}),
            Backing::Scratch => {
                let (file, path) = qemu.scratch_file()?;
                file.set_len(size).context("cannot size an emulated drive")?;
                json!({"driver": "file", "filename": path, "cache": {"no-flush": true}})
            }
        };
        if !self.faults.is_empty() {
            let rule = |(kind, sector): &(&str, u64)| {
                let event = format!("{kind}_aio");
                json!({"event": event, "iotype": kind, "sector": sector})
            };
            let rules: Vec<_> = self.faults.iter().map(rule).collect();
            // The raw driver raises the events that arm the rules.
            let faulty = json!({"driver": "blkdebug", "image": disk, "inject-error": rules});
            disk = json!({"driver": "raw", "file": faulty});
        }
        if self.iops.is_some() {
            let group = format!("limit{number}");
            disk = json!({"driver": "throttle", "throttle-group": group, "file": disk});
        }
        Ok(disk)
    }
}
