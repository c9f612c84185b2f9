//! What the kernel's driver shows of a drive: its names, its namespaces and their nodes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use nvfio_driver::pci::PciDevice;
use nvfio_driver::units::Size;
use nvfio_driver::{DeviceName, Drive, Format, Nsid};
use nvfio_util::{attribute, names_in};
use serde::{Deserialize, Serialize};

use crate::node;

/// Reads a `DEV` argument: a name that the engine takes, or any path to an NVMe node.
pub fn resolve(text: &str) -> Result<DeviceName> {
    if !text.starts_with('/') {
        return Ok(text.parse()?);
    }
    let folder = node::device_folder(Path::new(text))?;
    ensure!(
        !folder.join("partition").exists(),
        "{text} is a partition, and nvfio takes whole drives. Name the drive if all of it may be used"
    );
    let name = node::kernel_node(&folder);
    for device in PciDevice::all() {
        let Some(controller) = KernelController::of(&device) else { continue };
        let namespaces = controller.namespaces();
        let namespace = namespaces.iter().find(|ns| ns.block == name || ns.generic == name);
        if namespace.is_some() || controller.node() == name {
            let nsid = namespace.and_then(|namespace| Nsid::new(namespace.nsid));
            return Ok(DeviceName { drive: Drive::Pci(device.address()), nsid });
        }
    }
    bail!("{text}: not a local NVMe drive. `nvfio list` shows those")
}

/// The controller that a `DEV` argument names.
pub(crate) fn resolve_controller(text: &str) -> Result<PciDevice> {
    match resolve(text)?.drive {
        Drive::Pci(address) => Ok(PciDevice::find(address)?),
        Drive::Sim => bail!("the simulator needs no set-up. `nvfio list` shows the real drives"),
    }
}

/// What a drive says of itself.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Identity {
    pub model: String,
    pub serial: String,
    pub firmware: String,
}

/// A namespace under the kernel's driver. Its nodes can be named otherwise after a rebind.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct KernelNamespace {
    pub nsid: u32,
    pub block_size: u64,
    pub bytes: u64,
    /// `/dev/nvmeXnY`.
    pub block: PathBuf,
    /// `/dev/ngXnY`, for `io_uring_cmd`.
    pub generic: PathBuf,
    /// Each block has metadata. Before Linux 6.8 this shows only for some formats.
    #[serde(default)]
    pub has_metadata: bool,
    #[serde(default)]
    pub is_zoned: bool,
    #[serde(default)]
    pub metadata_size: u64,
    #[serde(default)]
    pub zone_size: Option<u64>,
    // The rest is known only where the drive itself was asked.
    /// Its blocks and their protection information, in words.
    #[serde(default)]
    pub format: Option<String>,
    #[serde(default)]
    pub is_extended: bool,
    /// The bytes of a block in a job's `bs` under `pi_act=1`, if its metadata is among them.
    #[serde(default)]
    pub extended_block_size: Option<u64>,
    /// The kernel's block layer cannot use its format, though `io_uring_cmd` can.
    #[serde(default)]
    pub has_no_block_io: bool,
}

impl KernelNamespace {
    /// Such as `512 B` or `4096+8 B separate, PI type 1, 16-bit guard, 2g zones`.
    pub fn format_in_words(&self) -> String {
        let blocks = self.format.clone().unwrap_or_else(|| match self.metadata_size {
            0 if self.has_metadata => format!("{} B with metadata", self.block_size),
            0 => format!("{} B", self.block_size),
            metadata => format!("{}+{metadata} B", self.block_size),
        });
        blocks + &self.zone_size.map(|size| format!(", {} zones", Size(size))).unwrap_or_default()
    }

    /// Takes in what the drive itself says.
    pub(crate) fn set_format(&mut self, format: Format, blocks: u64) {
        self.block_size = format.data_size as u64;
        self.bytes = blocks.saturating_mul(self.block_size);
        self.metadata_size = format.metadata_size as u64;
        (self.has_metadata, self.is_extended) = (self.metadata_size > 0, format.is_extended);
        self.extended_block_size =
            Some(format.buffer_block_size(true) as u64).filter(|&it| it > self.block_size);
        self.format = Some(format.to_string());
    }

    /// Its folder in sysfs.
    pub(crate) fn folder(&self) -> PathBuf {
        Path::new("/sys/block").join(self.block.file_name().unwrap_or_default())
    }

    pub(crate) fn can_poll(&self) -> bool {
        attribute::<u32>(self.folder().join("queue/io_poll")).is_some_and(|polls| polls > 0)
    }

    /// Itself, and then its partitions.
    pub(crate) fn volumes(&self) -> Vec<Volume> {
        let whole = Volume { node: self.block.clone(), folder: self.folder() };
        let partition = |name: String| {
            let (node, folder) = (Path::new("/dev").join(&name), self.folder().join(&name));
            folder.join("partition").exists().then_some(Volume { node, folder })
        };
        let partitions = names_in(self.folder()).into_iter().filter_map(partition);
        std::iter::once(whole).chain(partitions).collect()
    }

    /// Whether the nodes are there, and by their numbers lead to this namespace.
    pub(crate) fn has_nodes(&self) -> bool {
        let is_right = |path: &Path| node::canonical(path).is_some_and(|name| name == path);
        let has_generic = Path::new("/sys/class/nvme-generic").exists();
        is_right(&self.block) && (!has_generic || is_right(&self.generic))
    }
}

/// A block device: a namespace, or one of its partitions.
pub(crate) struct Volume {
    pub(crate) node: PathBuf,
    pub(crate) folder: PathBuf,
}

/// A drive that the kernel's `nvme` driver has.
pub(crate) struct KernelController {
    /// `nvmeX`.
    name: String,
}

impl KernelController {
    pub(crate) fn of(device: &PciDevice) -> Option<Self> {
        names_in(device.path().join("nvme")).pop().map(|name| Self { name })
    }

    fn folder(&self) -> PathBuf {
        Path::new("/sys/class/nvme").join(&self.name)
    }

    pub(crate) fn node(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    /// The X of `nvmeX`. The kernel gives a drive the lowest that is free.
    pub(crate) fn instance(&self) -> Option<u32> {
        self.name.strip_prefix("nvme")?.parse().ok()
    }

    /// Whether the drive asks for a host memory buffer.
    pub(crate) fn wants_memory(&self) -> bool {
        self.folder().join("hmb").exists()
    }

    pub(crate) fn is_live(&self) -> bool {
        attribute::<String>(self.folder().join("state")).is_some_and(|state| state == "live")
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        let read = |name| attribute(self.folder().join(name));
        Some(Identity {
            model: read("model")?,
            serial: read("serial")?,
            firmware: read("firmware_rev")?,
        })
    }

    /// Its namespaces, by NSID.
    pub(crate) fn namespaces(&self) -> Vec<KernelNamespace> {
        let disks = names_in(self.folder());
        let mut namespaces: Vec<_> = disks.iter().filter_map(|disk| self.namespace(disk)).collect();
        namespaces.sort_by_key(|namespace| namespace.nsid);
        namespaces
    }

    /// `disk` is `nvmeSnY`, or with multipath the hidden `nvmeScXnY`, for subsystem S.
    fn namespace(&self, disk: &str) -> Option<KernelNamespace> {
        let (owner, index) = disk.strip_prefix("nvme")?.split_once('n')?;
        let (subsystem, generic_owner) = match owner.split_once('c') {
            Some((subsystem, _)) => (subsystem, subsystem),
            None => (owner, self.name.strip_prefix("nvme")?),
        };
        let read = |name| attribute::<u64>(self.folder().join(disk).join(name));
        let text = |name| attribute::<String>(self.folder().join(disk).join(name));
        let has_integrity = text("integrity/format").is_some_and(|format| format != "none");
        let is_zoned = text("queue/zoned").is_some_and(|model| model != "none");
        Some(KernelNamespace {
            has_metadata: read("metadata_bytes").map_or(has_integrity, |bytes| bytes > 0),
            is_zoned,
            metadata_size: read("metadata_bytes").unwrap_or(0),
            zone_size: read("queue/chunk_sectors")
                .filter(|_| is_zoned)
                .map(|sectors| sectors * 512),
            format: None,
            is_extended: false,
            extended_block_size: None,
            has_no_block_io: false,
            nsid: read("nsid")?.try_into().ok()?,
            block_size: read("queue/logical_block_size")?,
            bytes: read("size")? * 512,
            block: format!("/dev/nvme{subsystem}n{index}").into(),
            generic: format!("/dev/ng{generic_owner}n{index}").into(),
        })
    }

    /// The controllers of its subsystem, itself among them: a dual-ported drive has two.
    pub(crate) fn subsystem(&self) -> Vec<Self> {
        let subsystems = Path::new("/sys/class/nvme-subsystem");
        let mut members = names_in(subsystems).into_iter().map(|s| names_in(subsystems.join(s)));
        let ours = members.find(|members| members.contains(&self.name));
        let controllers = ours.unwrap_or_else(|| vec![self.name.clone()]).into_iter();
        controllers.map(|name| Self { name }).filter(|member| member.folder().exists()).collect()
    }
}

/// The I/O queues that the kernel's driver has made on a drive.
#[derive(Clone, Copy)]
pub struct KernelQueues {
    pub with_interrupts: usize,
    pub polled: usize,
}

impl KernelQueues {
    pub fn of(device: &PciDevice) -> Option<Self> {
        let with_admin: usize =
            attribute(KernelController::of(device)?.folder().join("queue_count"))?;
        let all = with_admin.checked_sub(1)?;
        // The admin queue has a vector of its own, unless there is only one.
        let vectors = names_in(device.path().join("msi_irqs")).len();
        let with_interrupts = vectors.saturating_sub(1).max(1).min(all);
        Some(Self { with_interrupts, polled: all - with_interrupts })
    }
}

/// A drive's PCIe link, as negotiated.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Link {
    /// Per second and lane.
    pub gigatransfers: f64,
    pub width: u32,
    /// In bytes. Only root can read it.
    pub max_payload: Option<u32>,
}

impl Link {
    pub fn of(device: &PciDevice) -> Option<Self> {
        let speed = device.attribute("current_link_speed")?;
        Some(Self {
            gigatransfers: speed.split(' ').next()?.parse().ok()?,
            width: device.attribute("current_link_width")?.parse().ok()?,
            max_payload: max_payload(device),
        })
    }
}

/// Max_Payload_Size, from the Device Control register.
fn max_payload(device: &PciDevice) -> Option<u32> {
    Some(128 << (express_register(device, 8)? >> 5))
}

/// The link's power saving in words, from the Link Control register.
pub(crate) fn aspm(device: &PciDevice) -> Option<String> {
    let states = ["off", "L0s", "L1", "L0s and L1"][usize::from(express_register(device, 16)? & 3)];
    Some(format!("ASPM {states}"))
}

/// A byte of the PCI Express capability.
fn express_register(device: &PciDevice, offset: usize) -> Option<u8> {
    const FIRST_CAPABILITY: usize = 0x34;
    const PCI_EXPRESS: u8 = 0x10;
    let mut config = [0; 256];
    File::open(device.path().join("config")).ok()?.read_exact(&mut config).ok()?;
    let follow = |pointer: usize| Some(usize::from(config[pointer] & !3)).filter(|&next| next != 0);
    // Bounded, as a broken list can loop.
    let capability = std::iter::successors(follow(FIRST_CAPABILITY), |at| follow(at + 1))
        .take(config.len())
        .find(|&at| config[at] == PCI_EXPRESS)?;
    config.get(capability + offset).copied()
}
