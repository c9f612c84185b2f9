//! Finding a namespace, and refusing those that would be misread.

use nvfio_util::wait_for;

use super::Controller;
use crate::nvme::Error;
use crate::spec::command::{Command, io};
use crate::spec::format::NamespaceData;
use crate::spec::identify::{self, IdentifyData, structure};
use crate::spec::registers::version;
use crate::spec::{Format, Nsid, PAGE, Zoning};

const NSIDS_PER_PAGE: usize = PAGE / 4;
/// Ends the search on a controller that claims billions.
const MOST_NAMESPACES: usize = 16 * NSIDS_PER_PAGE;
const MOST_NAMED_IN_ERROR: usize = 32;

/// An active namespace of blocks.
#[derive(Clone)]
pub struct Namespace {
    controller: Controller,
    nsid: Nsid,
    data: NamespaceData,
    zoning: Option<Zoning>,
    /// The most bytes in a Zone Append, if it takes that command.
    pub(in crate::nvme) largest_append: Option<u64>,
}

impl Namespace {
    /// Its controller.
    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    /// Its identifier.
    pub fn nsid(&self) -> Nsid {
        self.nsid
    }

    /// Its size in bytes, without metadata.
    pub fn size(&self) -> u64 {
        self.blocks() * self.block_size()
    }

    /// Its size in blocks.
    pub fn blocks(&self) -> u64 {
        self.data.blocks
    }

    /// The bytes of data in a block. Every offset and length must be a multiple of this, or with
    /// extended blocks of [`Format::buffer_block_size`].
    pub fn block_size(&self) -> u64 {
        self.data.format.data_size as u64
    }

    /// What its blocks are made of.
    pub fn format(&self) -> Format {
        self.data.format
    }

    /// Its zones, if it is a zoned namespace.
    pub fn zoning(&self) -> Option<Zoning> {
        self.zoning
    }

    /// Commands are split at the multiples of these blocks: a power of two, unless it is zoned.
    pub(in crate::nvme) fn boundary(&self) -> Option<u64> {
        let Controller { state, info } = &self.controller;
        let stripe = info.data.largest_transfer.filter(|_| state.registers.quirks.is_striped);
        let preferred = stripe.map(|bytes| bytes / self.block_size()).or(self.data.boundary);
        let zone = self.zoning.map(|zoning| zoning.zone_blocks);
        preferred.filter(|&blocks| zone.is_none_or(|zone| zone.is_multiple_of(blocks))).or(zone)
    }
}

impl Controller {
    /// The namespace `nsid`, or else the first active one.
    pub fn namespace(&self, nsid: Option<Nsid>) -> Result<Namespace, Error> {
        let drive = self.drive();
        let active = self.active_namespaces()?;
        let missing = || {
            let names: Vec<_> =
                active.iter().take(MOST_NAMED_IN_ERROR).map(Nsid::to_string).collect();
            let active = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            Error::NoNamespace {
                drive,
                nsid: nsid.map_or("at all".into(), |id| id.to_string()),
                active,
            }
        };
        let found = active.iter().find(|&&id| nsid.is_none_or(|wanted| wanted == id));
        let nsid = *found.ok_or_else(missing)?;
        let is_zoned = match self.command_set(nsid)? {
            identify::NVM_COMMAND_SET => false,
            identify::ZONED_COMMAND_SET => true,
            _ => return Err(Error::CommandSet { drive, nsid, kind: "non-block" }),
        };
        self.wait_until_ready(nsid)?;
        let page = self.namespace_page(nsid)?.ok_or_else(missing)?;
        let data = self.namespace_data(nsid, &page)?;
        let zoning = is_zoned.then(|| self.zoning(nsid, &page)).transpose()?;
        let largest_append = if is_zoned { self.largest_append()? } else { None };
        Ok(Namespace { controller: self.clone(), nsid, data, zoning, largest_append })
    }

    fn namespace_data(&self, nsid: Nsid, page: &IdentifyData) -> Result<NamespaceData, Error> {
        let (drive, state) = (self.drive(), &self.state);
        let mut data = NamespaceData::decode(page, None).map_err(state.nonsense())?;
        if data.format.pi.is_some() && self.info.data.has_extended_formats {
            let nvm = state.identify(structure::COMMAND_SET_NAMESPACE, nsid.get())?;
            let nvm = nvm.map_err(state.refusal("name its protection information's format"))?;
            data = NamespaceData::decode(page, Some(&nvm)).map_err(state.nonsense())?;
        }
        let format = data.format;
        // A command's buffers start on a dword, and a piece of an I/O may start at any block.
        if !format.metadata_size.is_multiple_of(4) {
            let bytes = format.metadata_size.try_into().unwrap_or(u16::MAX);
            return Err(Error::Metadata { drive, nsid, bytes });
        }
        if format.pi.is_some_and(|pi| !pi.is_supported()) {
            let reason = "has protection information with storage tags, which nvfio does not \
                          support.\nUse a format with a 16-bit or 64-bit guard and no storage tag";
            return Err(Error::Unfit { drive, nsid, reason: reason.into() });
        }
        let block = format.buffer_block_size(false) as u64;
        if self.info.data.largest_transfer.is_some_and(|bytes| bytes < block) {
            return Err(Error::Nonsense { drive, field: "its largest transfer" });
        }
        Ok(data)
    }

    fn zoning(&self, nsid: Nsid, page: &IdentifyData) -> Result<Zoning, Error> {
        let (state, set) = (&self.state, identify::ZONED_COMMAND_SET);
        let zoned = state.identify_in(set, structure::COMMAND_SET_NAMESPACE, nsid.get())?;
        let zoned = zoned.map_err(state.refusal("describe its zones"))?;
        Zoning::decode(page, &zoned).map_err(state.nonsense())
    }

    fn largest_append(&self) -> Result<Option<u64>, Error> {
        let (state, set) = (&self.state, identify::ZONED_COMMAND_SET);
        let effects = state.read_page(|page| Command::get_effects_log(set, page))?;
        if !effects.is_ok_and(|log| log[identify::effects_offset(io::ZONE_APPEND)] & 1 != 0) {
            return Ok(None);
        }
        let limits = state.identify_in(set, structure::COMMAND_SET_LIMITS, 0)?;
        let limits = limits.map_err(state.refusal("name its largest Zone Append"))?;
        Ok(identify::size_limit(limits[identify::offset::ZASL]).or(Some(u64::MAX)))
    }

    fn active_namespaces(&self) -> Result<Vec<Nsid>, Error> {
        let mut active: Vec<Nsid> = Vec::new();
        // NVMe 1.0 has no list, so each namespace is asked.
        if self.state.registers.version() < version(1, 1) {
            for nsid in (1..=self.info.data.highest_nsid).take(NSIDS_PER_PAGE).filter_map(Nsid::new)
            {
                active.extend(self.namespace_page(nsid)?.map(|_| nsid));
            }
            return Ok(active);
        }
        loop {
            let after = active.last().map_or(0, |nsid| nsid.get());
            let page = self.state.identify(structure::ACTIVE_NAMESPACES, after)?;
            let page = page.map_err(self.state.refusal("list its namespaces"))?;
            let listed =
                identify::active_namespaces(&page, after).map_err(self.state.nonsense())?;
            active.extend(&listed);
            if listed.len() < NSIDS_PER_PAGE || active.len() >= MOST_NAMESPACES {
                return Ok(active);
            }
        }
    }

    /// `None` for a namespace that is not active.
    fn namespace_page(&self, nsid: Nsid) -> Result<Option<IdentifyData>, Error> {
        let page = self.state.identify(structure::NAMESPACE, nsid.get())?;
        let page = page.map_err(self.state.refusal("identify the namespace"))?;
        Ok(Some(page).filter(NamespaceData::is_active))
    }

    /// Before NVMe 2.0 nothing tells, and I/O that comes too early is retried.
    fn wait_until_ready(&self, nsid: Nsid) -> Result<(), Error> {
        let state = &self.state;
        let look = || match state.identify(structure::INDEPENDENT_NAMESPACE, nsid.get()) {
            Ok(Ok(page)) if !identify::is_ready(&page) => None,
            answer => Some(answer.map(drop)),
        };
        if state.registers.version() < version(2, 0) {
            return Ok(());
        }
        let (drive, waited) = (self.drive(), state.timeout);
        wait_for(waited, look).unwrap_or(Err(Error::NotReady { drive, nsid, waited }))
    }

    /// Asked only where there can be more than one: some drives choke on the question.
    fn command_set(&self, nsid: Nsid) -> Result<u8, Error> {
        if !self.info.capabilities.io_command_sets() {
            return Ok(identify::NVM_COMMAND_SET);
        }
        let page = self.state.identify(structure::NAMESPACE_DESCRIPTORS, nsid.get())?;
        Ok(identify::command_set(&page.map_err(self.state.refusal("describe the namespace"))?))
    }
}
