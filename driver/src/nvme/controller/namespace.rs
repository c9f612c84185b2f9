//! Finding a namespace, and refusing those that would be misread.

use nvfio_util::wait_for;

use super::Controller;
use crate::nvme::Error;
use crate::spec::identify::{self, NamespaceData, structure};
use crate::spec::registers::version;
use crate::spec::{Nsid, PAGE};

const NSIDS_PER_PAGE: usize = PAGE / 4;
/// Ends the search on a controller that claims billions.
const MOST_NAMESPACES: usize = 16 * NSIDS_PER_PAGE;
const MOST_NAMED_IN_ERROR: usize = 32;

/// An active namespace of plain blocks.
#[derive(Clone)]
pub struct Namespace {
    controller: Controller,
    nsid: Nsid,
    data: NamespaceData,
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

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.data.bytes
    }

    /// Its block size in bytes, of which every offset and length must be a multiple.
    pub fn block_size(&self) -> u64 {
        1 << self.data.block_shift
    }

    /// Reads and writes are split at the multiples of these bytes, a power of two.
    pub(in crate::nvme) fn boundary(&self) -> Option<u64> {
        let Controller { state, info } = &self.controller;
        let stripe = info.data.largest_transfer.filter(|_| state.registers.quirks.is_striped);
        stripe.or(self.data.boundary)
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
        match self.command_set(nsid)? {
            identify::NVM_COMMAND_SET => {}
            identify::ZONED_COMMAND_SET => {
                return Err(Error::CommandSet { drive, nsid, kind: "zoned" });
            }
            _ => return Err(Error::CommandSet { drive, nsid, kind: "non-block" }),
        }
        self.wait_until_ready(nsid)?;
        let data = self.namespace_data(nsid)?.ok_or_else(missing)?;
        if data.metadata_bytes != 0 {
            return Err(Error::Metadata { drive, nsid, bytes: data.metadata_bytes });
        }
        if self.info.data.largest_transfer.is_some_and(|bytes| bytes >> data.block_shift == 0) {
            return Err(Error::Nonsense { drive, field: "its largest transfer" });
        }
        Ok(Namespace { controller: self.clone(), nsid, data })
    }

    fn active_namespaces(&self) -> Result<Vec<Nsid>, Error> {
        let mut active: Vec<Nsid> = Vec::new();
        // NVMe 1.0 has no list, so each namespace is asked.
        if self.state.registers.version() < version(1, 1) {
            for nsid in (1..=self.info.data.highest_nsid).take(NSIDS_PER_PAGE).filter_map(Nsid::new)
            {
                active.extend(self.namespace_data(nsid)?.map(|_| nsid));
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

    fn namespace_data(&self, nsid: Nsid) -> Result<Option<NamespaceData>, Error> {
        let page = self.state.identify(structure::NAMESPACE, nsid.get())?;
        let page = page.map_err(self.state.refusal("identify the namespace"))?;
        NamespaceData::decode(&page).map_err(self.state.nonsense())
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
