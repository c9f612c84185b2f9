//! The IOMMU's own counts of one drive's IOTLB lookups and misses. Untried on hardware.
//!
//! The names of events and filters are those of Linux's drivers for each IOMMU's performance
//! monitoring unit (PMU). Their encodings come from sysfs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvfio_driver::PageSize;
use nvfio_driver::pci::PciDevice;
use nvfio_util::{attribute, link_name, names_in};
use perf_event::events::Dynamic;
use perf_event::{Builder, Counter};

/// How two events give the lookups and the misses.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    LookupsAndHits,
    HitsAndMisses,
    LookupsAndMisses,
}

/// What to ask of one PMU.
#[derive(Clone, Debug)]
struct EventChoice {
    pmu: PathBuf,
    events: [&'static str; 2],
    meaning: Meaning,
    filter: Vec<(&'static str, u64)>,
}

/// The address of an SMMU, or of one of its PMUs, from its name.
fn smmu_address(name: &str) -> Option<u64> {
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let pmu = || hex(name.strip_prefix("smmuv3_pmcg_")?)?.checked_mul(4096);
    name.strip_prefix("smmu3.0x").map_or_else(pmu, hex)
}

/// The PMUs under `sys` that may count for the IOMMU `unit`, each filtered to one requester.
fn choose(sys: &Path, unit: &str, requester: u16, page_size: PageSize) -> Vec<EventChoice> {
    let (sources, id) = (sys.join("bus/event_source/devices"), u64::from(requester));
    let choice = |pmu: &str, events, meaning, filter: &[_]| EventChoice {
        pmu: sources.join(pmu),
        events,
        meaning,
        filter: filter.to_vec(),
    };
    let mut all = if unit.starts_with("dmar") {
        let filter = [("filter_requester_id_en", 1), ("filter_requester_id", id)];
        vec![choice(unit, ["iotlb_lookup", "iotlb_hit"], Meaning::LookupsAndHits, &filter)]
    } else if let Some(number) = unit.strip_prefix("ivhd") {
        // It caches large pages as directory entries, and counts those apart.
        let events = match page_size.is_huge() {
            true => ["mem_iommu_tlb_pde_hit", "mem_iommu_tlb_pde_mis"],
            false => ["mem_iommu_tlb_pte_hit", "mem_iommu_tlb_pte_mis"],
        };
        let filter = [("devid", id), ("devid_mask", 0xffff)];
        vec![choice(&format!("amd_iommu_{number}"), events, Meaning::HitsAndMisses, &filter)]
    } else {
        // Nothing links an SMMU's PMUs to it, but they lie between it and the next. The stream's
        // identifier is taken to be the requester's.
        let units = names_in(sys.join("class/iommu"));
        let is_its = |pmu: &&String| {
            let below = units.iter().filter(|it| smmu_address(it) <= smmu_address(pmu));
            smmu_address(pmu).is_some()
                && below.max_by_key(|it| smmu_address(it)).is_some_and(|it| it == unit)
        };
        let filter = [("filter_enable", 1), ("filter_stream_id", id)];
        let choice = |pmu: &String| {
            choice(pmu, ["transaction", "tlb_miss"], Meaning::LookupsAndMisses, &filter)
        };
        names_in(&sources).iter().filter(is_its).map(choice).collect()
    };
    all.retain(|it| it.events.iter().all(|event| it.pmu.join("events").join(event).exists()));
    all
}

impl EventChoice {
    fn encode(&self, event: &str) -> Result<Dynamic> {
        let mut builder = Dynamic::builder(&self.pmu)?;
        builder.event(event)?;
        let unset = Vec::from_iter(builder.params().map(|name| (name.to_owned(), 0)));
        for (name, value) in
            unset.iter().map(|(name, value)| (&**name, *value)).chain(self.filter.iter().copied())
        {
            builder.field(name, value)?;
        }
        Ok(builder.build()?)
    }

    fn open(&self) -> Result<([Counter; 2], Meaning)> {
        // Such a PMU belongs to no CPU, and names the one through which it is read.
        let cpus = attribute::<String>(self.pmu.join("cpumask")).unwrap_or_default();
        let cpu = cpus.split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(0);
        let open = |event: &str| -> Result<Counter> {
            let mut builder = Builder::new(self.encode(event)?);
            builder.any_pid().one_cpu(cpu).include_kernel().include_hv().enabled(true);
            builder.build().with_context(|| format!("cannot count {event}"))
        };
        Ok(([open(self.events[0])?, open(self.events[1])?], self.meaning))
    }
}

/// Counts from its creation on.
pub struct IotlbCounters(Vec<([Counter; 2], Meaning)>);

impl IotlbCounters {
    /// For a drive whose buffers lie on pages of this size. `None` if its IOMMU has no such counters.
    pub fn of(device: &PciDevice, page_size: PageSize) -> Result<Option<Self>> {
        let unit = link_name(device.path().join("iommu")).unwrap_or_default();
        Self::open(&choose(Path::new("/sys"), &unit, device.address().requester_id(), page_size))
    }

    fn open(choices: &[EventChoice]) -> Result<Option<Self>> {
        let counters = choices.iter().map(EventChoice::open).collect::<Result<Vec<_>>>()?;
        Ok((!counters.is_empty()).then_some(Self(counters)))
    }

    /// The lookups and the misses, of the PMU that saw the most. `None` if none saw the drive, or
    /// another program had the counters for a part of the time.
    pub fn read(&mut self) -> Option<[u64; 2]> {
        let read = |([first, second], meaning): &mut ([Counter; 2], Meaning)| {
            let [first, second] = [first, second].map(|counter| {
                let reading = counter.read_count_and_time().ok()?;
                (reading.time_running >= reading.time_enabled).then_some(reading.count)
            });
            let (first, second) = first.zip(second)?;
            Some(match meaning {
                Meaning::LookupsAndHits => [first, first.saturating_sub(second)],
                Meaning::HitsAndMisses => [first + second, second],
                Meaning::LookupsAndMisses => [first, second],
            })
        };
        self.0.iter_mut().filter_map(read).max().filter(|&[lookups, _]| lookups > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use perf_event::events::Event;

    use super::*;

    /// Each PMU with its files, as Linux 6.12 has them.
    const LAYOUTS: [(&str, &str); 3] = [
        (
            "dmar0 dmar1",
            "format/event=config:0-27 format/event_group=config:28-31 \
             format/filter_requester_id_en=config1:0 format/filter_requester_id=config1:16-31 \
             format/filter_pasid=config2:0-21 events/iotlb_lookup=event_group=0x3,event=0x001 \
             events/iotlb_hit=event_group=0x3,event=0x002",
        ),
        (
            "amd_iommu_0 amd_iommu_1",
            "format/csource=config:0-7 format/devid=config:8-23 format/domid=config:24-39 \
             format/devid_mask=config1:0-15 events/mem_iommu_tlb_pte_hit=csource=0x06 \
             events/mem_iommu_tlb_pte_mis=csource=0x07 events/mem_iommu_tlb_pde_hit=csource=0x08 \
             events/mem_iommu_tlb_pde_mis=csource=0x09",
        ),
        (
            "smmuv3_pmcg_3002 smmuv3_pmcg_3042 smmuv3_pmcg_5002",
            "format/event=config:0-15 format/filter_stream_id=config1:0-31 format/filter_span=config1:32 \
             format/filter_enable=config1:33 events/transaction=event=0x01 events/tlb_miss=event=0x02",
        ),
    ];

    #[test]
    fn each_iommu_gets_its_own_events_for_the_drive_alone() {
        let sys = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = sys.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (pmus, files) in LAYOUTS {
            for (pmu, file) in pmus
                .split(' ')
                .flat_map(|pmu| files.split(' ').chain(["type=9"]).map(move |it| (pmu, it)))
            {
                let (name, text) = file.split_once('=').unwrap();
                write(format!("bus/event_source/devices/{pmu}/{name}"), text);
            }
        }
        let smmus = ["smmu3.0x0000000003000000", "smmu3.0x0000000005000000"];
        smmus.iter().for_each(|unit| write(format!("class/iommu/{unit}"), ""));
        let chosen = |unit, page_size| {
            let describe = |it: EventChoice| {
                let [first, second] = it.events.map(|event| {
                    let mut attributes =
                        Builder::new(perf_event::events::Software::DUMMY).attrs().to_owned();
                    it.encode(event).unwrap().update_attrs(&mut attributes);
                    format!("{:x}/{:x}", attributes.config, attributes.config1)
                });
                format!("{} {first} {second}", it.pmu.file_name().unwrap().display())
            };
            Vec::from_iter(choose(sys.path(), unit, 0x4108, page_size).into_iter().map(describe))
        };
        let (small, huge) = (PageSize::base(), PageSize::HUGE);
        assert_eq!(chosen("dmar1", small), ["dmar1 30000001/41080001 30000002/41080001"]);
        assert_eq!(chosen("ivhd1", small), ["amd_iommu_1 410806/ffff 410807/ffff"]);
        assert_eq!(chosen("ivhd0", huge), ["amd_iommu_0 410808/ffff 410809/ffff"]);
        let of_smmu = |pmu| format!("smmuv3_pmcg_{pmu} 1/200004108 2/200004108");
        assert_eq!(chosen(smmus[0], small), [3002, 3042].map(of_smmu));
        assert_eq!(chosen(smmus[1], small), [of_smmu(5002)]);
        assert!(chosen("dmar2", small).is_empty() && chosen("", small).is_empty());
    }

    /// The guest has no IOMMU with counters, so the time stamp counter stands in for both events.
    #[test]
    fn events_from_sysfs_are_counted_and_combined() {
        nvfio_testkit::in_guest(&["--drive=null"], || {
            let read = |meaning| {
                let pmu = PathBuf::from("/sys/bus/event_source/devices/msr");
                let choice = EventChoice { pmu, events: ["tsc"; 2], meaning, filter: Vec::new() };
                let mut counters = IotlbCounters::open(&[choice]).unwrap().unwrap();
                std::thread::sleep(std::time::Duration::from_secs(2));
                let [lookups, misses] = counters.read().unwrap();
                (4.0 * misses as f64 / lookups as f64).round() / 4.0
            };
            let meanings =
                [Meaning::LookupsAndHits, Meaning::HitsAndMisses, Meaning::LookupsAndMisses];
            assert_eq!(meanings.map(read), [0.0, 0.5, 1.0]);
            let drive = PciDevice::find("01:00.0".parse().unwrap()).unwrap();
            assert!(IotlbCounters::of(&drive, PageSize::base()).unwrap().is_none());
        });
    }
}
