//! The `nvfio_stats` file: one line of JSON for each job and file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use nvfio_driver::pci::PciDevice;
use nvfio_driver::units::Size;
use nvfio_driver::{
    ControllerOptions, Drive, DriveCondition, Namespace, NamespaceStatistics, PageSize, Statistics,
};
use nvfio_interface::{BufferLayout, EngineStatistics, Polling, Real, Traffic};

use crate::attach::mode_label;
use crate::blank::SampledReads;
use crate::features;
use crate::job::Job;
use crate::refusal::Refusal;
use crate::tally::nanoseconds;

/// How a job really ran.
pub(crate) struct StartedJob {
    pub(crate) job: Job,
    pub(crate) namespaces: Vec<Namespace>,
    pub(crate) page_size: PageSize,
    pub(crate) startup_time: Duration,
    /// Of the drives that it was the last to leave.
    pub(crate) conditions: BTreeMap<Drive, DriveCondition>,
}

pub(crate) fn open(path: &Path) -> Result<File, Refusal> {
    File::options().append(true).create(true).open(path).map_err(|error| {
        format!("nvfio_stats={}: {error}.\nName a file that can be written", path.display()).into()
    })
}

impl StartedJob {
    /// Asks the drives how they fared, and returns what the user should know before quoting figures.
    pub(crate) fn examine_drives(&mut self) -> Vec<String> {
        let mut notices = Vec::new();
        for controller in self.namespaces.iter().map(Namespace::controller) {
            let drive = controller.drive();
            // One that has failed has been reported.
            let is_new = !self.conditions.contains_key(&drive);
            let Some(Ok(Some(mut condition))) = is_new.then(|| controller.condition()) else {
                continue;
            };
            let [wanted, given] = controller.host_memory();
            if given < wanted.min(ControllerOptions::default().host_memory_limit as u64) {
                let [wanted, given] = [wanted, given].map(Size);
                condition.warnings.push(format!(
                    "it got {given} of the {wanted} of host memory that it asks for (more hugepages or memlock allow more)"
                ));
            }
            notices.extend(condition.warnings.iter().map(|warning| format!("{drive}: {warning}")));
            self.conditions.insert(drive, condition);
        }
        notices
    }

    pub(crate) fn append(
        &self,
        layout: &BufferLayout,
        statistics: &Statistics,
        traffic: Traffic,
        sampled: SampledReads,
    ) -> Result<(), Refusal> {
        let Some(path) = &self.job.options.statistics else { return Ok(()) };
        let files = self.namespaces.iter().zip(&statistics.namespaces);
        let mut lines = String::new();
        for (file, counts) in files {
            let line = self.line(layout, statistics, file, counts);
            let line = serde_json::to_string(&EngineStatistics {
                traffic: Some(traffic),
                sampled_reads: sampled.all,
                blank_reads: sampled.blank,
                ..line
            });
            lines += &(line.map_err(|error| error.to_string())? + "\n");
        }
        // In one write, so that the lines of different jobs do not mix.
        let written = open(path)?.write_all(lines.as_bytes());
        written.map_err(|error| format!("cannot write {}: {error}", path.display()).into())
    }

    fn line(
        &self,
        layout: &BufferLayout,
        all: &Statistics,
        namespace: &Namespace,
        counts: &NamespaceStatistics,
    ) -> EngineStatistics {
        let (controller, mapping) = (namespace.controller(), &all.mapping);
        let condition = self.conditions.get(&controller.drive());
        let protection = &self.job.options.protection;
        let exposure = |time: Duration| Real(time.as_nanos() as f64);
        let point =
            |&(time, bytes): &(Duration, u64)| (Real(time.as_millis() as f64), Real(bytes as f64));
        EngineStatistics {
            version: env!("CARGO_PKG_VERSION").into(),
            job: self.job.name.clone(),
            job_number: self.job.number,
            device: controller.drive().to_string(),
            nsid: namespace.nsid().get(),
            emulated: controller.is_emulated(),
            model: controller.model().into(),
            serial: controller.serial().into(),
            firmware: controller.firmware().into(),
            block_size: namespace.block_size(),
            format: namespace.format().to_string(),
            zone_size: namespace.zoning().map(|zoning| zoning.zone_blocks * namespace.block_size()),
            features: features::in_use(&self.job, namespace),
            interrupts: self.job.options.interrupts.then_some(all.interrupts),
            polling: all.polling.map(|it| Polling {
                total_ns: nanoseconds(it.total),
                period_ns: nanoseconds(it.period),
            }),
            mode: mode_label(controller.mode()),
            lent: matches!(controller.drive(), Drive::Pci(at) if PciDevice::find(at).is_ok_and(|it| it.is_lent())),
            page_size: self.page_size.bytes() as u64,
            span: layout.span as u64,
            stride: layout.stride as u64,
            policy: protection.policy.to_string(),
            sidecore: protection.sidecore,
            queue_size: counts.queue_size,
            shadow_doorbells: controller.has_shadow_doorbells(),
            ios: counts.ios,
            commands: counts.commands,
            retries: counts.retries,
            doorbells: counts.doorbells,
            host_memory_bytes: controller.host_memory()[1],
            celsius: condition.and_then(|it| it.celsius),
            drive_warnings: condition.map(|it| it.warnings.clone()).unwrap_or_default(),
            write_cache: condition.and_then(|it| it.write_cache),
            power_state: condition.and_then(|it| it.power_state),
            apst: condition.and_then(|it| it.autonomous_power_states),
            maps: mapping.maps,
            unmaps: mapping.unmaps,
            map_ns: nanoseconds(mapping.map_time),
            unmap_ns: nanoseconds(mapping.unmap_time),
            evictions: mapping.evictions,
            reuse_rate: Some(Real(mapping.reuse_rate)),
            exposure_max_ns: mapping.longest_exposure.map(exposure),
            exposure_mean_ns: mapping.mean_exposure.map(exposure),
            peak_pinned_bytes: mapping.peak_pinned_bytes,
            pinned_timeline: mapping.pinned_timeline.iter().map(point).collect(),
            startup_ns: nanoseconds(self.startup_time),
            reset_ns: nanoseconds(controller.reset_time()),
            pin_ns: nanoseconds(all.pin_time),
            ..EngineStatistics::default()
        }
    }
}
