//! A program written against the Rust API of release 3184f3f. It names every public item, and is
//! never changed: each later release must build and run it as it is.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use nvfio_driver::dma::{self, Access, MappingStatistics, Protection};
use nvfio_driver::pci::{self, Binding, Claim, IommuGroup, Owner, PciAddress, PciDevice};
use nvfio_driver::sim::{Fault, Simulator, SimulatorOptions};
use nvfio_driver::units::{ParseError, Size, parse_duration, parse_size};
use nvfio_driver::{
    Completion, Controller, ControllerOptions, DeviceName, Drive, Error, Failure, Io, IoError,
    IoQueue, Mode, Namespace, NamespaceStatistics, Nsid, Operation, PageSize, Policy, QueueOptions,
    QueueSize, Statistics, Status, reclaim,
};
use nvfio_testkit::in_guest;

/// Compiles only if each of the types has the bounds.
macro_rules! implement {
    ([$($bound:tt)+]: $($type:ty),+) => {{
        fn holds<T: $($bound)+>() {}
        $(holds::<$type>();)+
    }};
}

/// Compiles only if the error has each of these variants, with fields of these types.
macro_rules! variants {
    ($error:ty: $($name:ident { $($field:tt: $type:ty),* })+) => {{
        type Enum = $error;
        $(let _ = |error: Enum| {
            #[allow(clippy::init_numbered_fields, reason = "one form for every kind of variant")]
            if let Enum::$name { $($field: _),* } = error {}
        };
        $(let _ = |error: Enum| -> Option<$type> {
            if let Enum::$name { $field: value, .. } = error { Some(value) } else { None }
        };)*)+
    }};
}

type Text = &'static str;

#[test]
fn types_keep_their_traits_variants_and_fields() {
    implement!([Copy + Debug + Eq + Send + Sync]: Access, Owner, Fault, Size, ControllerOptions,
        Failure, Io, NamespaceStatistics, Operation, Protection, QueueOptions, QueueSize, Status);
    implement!([Copy + Debug + Ord + Hash + Display]: Drive, Mode, Nsid, PageSize, PciAddress);
    implement!([Copy + Debug + Eq + Hash + Display]: DeviceName, Policy);
    implement!([Copy + Debug + Ord]: IommuGroup);
    implement!([Clone + Debug + Eq + Send + Sync]: Binding, ParseError, PciDevice, SimulatorOptions);
    implement!([Clone + Debug + PartialEq + Send + Sync]: MappingStatistics, Statistics);
    implement!([Default]: ControllerOptions, MappingStatistics, Policy, Protection, QueueSize,
        Simulator, SimulatorOptions);
    implement!([FromStr<Err = ParseError>]: DeviceName, Fault, Mode, PageSize, PciAddress, Policy);
    implement!([std::error::Error + Send + Sync + 'static]: dma::Error, pci::Error, Error, Failure,
        IoError, ParseError);
    implement!([Clone + Send + Sync]: Controller, Namespace);
    implement!([Debug + Send + Sync]: Claim, Completion);
    implement!([Send + Sync]: Simulator);
    implement!([Send]: IoQueue);
    implement!([From<dma::Error>]: Error);
    implement!([From<Status> + From<Box<dma::Error>>]: IoError);

    variants!(Error:
        Dma { 0: dma::Error }
        Controller { drive: Drive, failure: Failure }
        Refused { drive: Drive, action: Text, status: Status }
        Nonsense { drive: Drive, field: Text }
        Unsupported { drive: Drive, reason: Text }
        NoNamespace { drive: Drive, nsid: String, active: String }
        Metadata { drive: Drive, nsid: Nsid, bytes: u16 }
        CommandSet { drive: Drive, nsid: Nsid, kind: Text }
        QueuePairs { drive: Drive, available: usize, needed: usize }
        Depth { drive: Drive, depth: usize, entries: usize, limit: Text }
        QueueSize { drive: Drive, entries: usize, largest: usize }
        Misuse { 0: Text });
    variants!(Failure:
        Removed {} Fatal {} NoLongerReady {}
        Stuck { action: Text, waited: Duration }
        Timeout { 0: Duration }
        UnknownCompletion { 0: u16 });
    variants!(IoError:
        Invalid { 0: Text } Status { 0: Status } Aborted {} Controller { 0: Failure }
        Mapping { 0: Box<dma::Error> });
    variants!(dma::Error:
        WrongDriver { address: PciAddress, driver: String, mode: Mode }
        NoIommu { 0: PciAddress }
        NoIommufd { 0: PciAddress }
        SharedGroup { address: PciAddress, group: u32, member: String, driver: String }
        NoPermission { address: PciAddress, node: PathBuf, mode: Mode }
        NotRoot { 0: PciAddress }
        Translating { address: PciAddress, domain: String }
        Lockdown { 0: PciAddress }
        SmallPhysicalPages {}
        BasePageSize { 0: i64 }
        Hugepages { page_size: PageSize, needed: u64, free: u64, place: String, total: u64,
            control: PathBuf }
        NoSuchPages { 0: PageSize }
        Memlock { needed: u64, limit: u64, suggested_kib: u64 }
        MappingLimit {}
        NoAddresses { 0: u64 }
        Senseless { policy: Policy, with: Text, reason: Text }
        Quota { quota: u64, needed: u64 }
        Sidecore { cpu: usize, reason: Text }
        System { action: String, cause: std::io::Error });
    variants!(pci::Error:
        Absent { 0: PciAddress }
        NotNvme { address: PciAddress, class: String }
        Busy { address: PciAddress, holder: String }
        NoDriver { address: PciAddress, driver: String }
        Domain { address: PciAddress, group: u32, domain: String, cause: std::io::Error }
        Sysfs { path: PathBuf, cause: std::io::Error });

    // These are exhaustive, so a new variant or field would break a program.
    let _ = |(Drive::Pci(_) | Drive::Sim): Drive| ();
    let _ = |(Mode::Phys | Mode::Vfio | Mode::Iommufd): dma::Mode| ();
    let _ = |(PageSize::Small | PageSize::Huge | PageSize::Gigantic): dma::PageSize| ();
    let _ = |(Access::DeviceReads | Access::DeviceWrites | Access::Both): Access| ();
    let _ = |(Owner::Kernel | Owner::Vfio | Owner::Physical | Owner::Nobody): Owner| ();
    let _ = |(QueueSize::Automatic | QueueSize::Largest | QueueSize::Entries(_)): QueueSize| ();
    let _ = |tag: usize, outcome: Result<(), IoError>| Completion { tag, outcome };

    use Operation::*;
    assert_eq!([Flush, Write, Read, DurableWrite, Trim].map(|it| it as u8), [0, 1, 2, 3, 4]);
}

#[test]
fn names_and_values_read_and_print_as_they_did() {
    let address: PciAddress = "01.00.0".parse().unwrap();
    assert_eq!([address.to_string(), address.dotted()], ["0000:01:00.0", "0000.01.00.0"]);
    let name = DeviceName { drive: Drive::Pci(address), nsid: Nsid::new(2) };
    assert_eq!("trtype=PCIe traddr=0000.01.00.0 ns=2".parse(), Ok(name));
    assert_eq!(name.to_string(), "0000:01:00.0/2");
    assert_eq!((Nsid::new(0), Nsid::new(7).map(Nsid::get)), (None, Some(7)));

    let modes: [Mode; 3] = Mode::ALL;
    assert_eq!(modes.map(|mode| mode.to_string()), ["phys", "vfio", "iommufd"]);
    assert_eq!(modes.map(Mode::owner), [Owner::Physical, Owner::Vfio, Owner::Vfio]);
    let sizes: [PageSize; 3] = PageSize::ALL;
    assert_eq!(sizes.map(|size| size.to_string()), ["4k", "2m", "1g"]);
    assert_eq!(const { PageSize::Huge.bytes() }, 2 << 20);

    use dma::Policy::*;
    let policies: HashSet<_> =
        [Static, Strict, Shared, Deferred, Async, Optimistic, Tracked].into();
    assert!(policies.is_subset(&Policy::ALL.iter().copied().collect()));
    let names = "static strict shared deferred async optimistic tracked".split(' ');
    assert_eq!(names.map(|name| name.parse().unwrap()).collect::<HashSet<_>>(), policies);

    for (text, fault) in [
        ("media-error:1", Fault::MediaError(1)),
        ("stall:2", Fault::Stall(2)),
        ("hang:3", Fault::Hang(3)),
        ("fatal:4", Fault::Fatal(4)),
        ("removal:5", Fault::Removal(5)),
        ("unknown-id:6", Fault::UnknownId(6)),
        ("repeated-id:7", Fault::RepeatedId(7)),
        ("never-ready", Fault::NeverReady),
        ("bad-identify", Fault::BadIdentify),
    ] {
        assert_eq!(text.parse(), Ok(fault));
    }
    assert_eq!((parse_size("2MiB"), Size(2 << 20).to_string()), (Ok(2 << 20), "2m".into()));
    assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
    assert!(parse_size("2mb2").unwrap_err().to_string().contains("2mb2"));
}

#[test]
fn defaults_are_what_they_were() {
    let ControllerOptions { shadow_doorbells, timeout, .. } = ControllerOptions::default();
    assert_eq!((shadow_doorbells, timeout.as_secs()), (true, 30));
    let Protection { policy, count, age, sidecore, quota, .. } = Protection::default();
    assert_eq!((policy, count, age.as_millis()), (Policy::Static, 256usize, 10));
    assert_eq!((sidecore, quota), (None::<usize>, None::<u64>));
    let SimulatorOptions { iotlb_entries, iotlb_miss_cost, fault, moves_data, .. } =
        SimulatorOptions::default();
    assert_eq!((iotlb_entries, iotlb_miss_cost.as_micros()), (0usize, 1));
    assert_eq!((fault, moves_data), (None, true));

    let it = QueueOptions::new(4, 8192);
    let sizes: [usize; 4] = [it.depth, it.largest_io, it.buffer_size, it.buffer_alignment];
    assert_eq!((sizes, it.pinned_bytes()), ([4, 8192, 32768, 4], 32768u64));
    assert_eq!((it.page_size, it.access), (PageSize::Small, Access::Both));
    assert_eq!((it.protection, it.queue_size), (Protection::default(), QueueSize::default()));
    assert_eq!(it.timeout.as_secs(), 30);
    it.check(Some(Mode::Vfio)).unwrap();
    let refusal = it.check(Some(Mode::Phys));
    assert!(matches!(refusal, Err(Error::Dma(dma::Error::SmallPhysicalPages))));
}

fn one(queue: &mut IoQueue, operation: Operation, len: usize) -> Result<(), IoError> {
    queue.submit(0, Io { operation, namespace: 0, offset: 1 << 20, len })?;
    queue.commit();
    let Completion { tag, outcome } = queue.wait().unwrap();
    assert_eq!(tag, 0);
    outcome
}

/// Every method of a queue, on any drive. It overwrites the namespace's second mebibyte and on.
fn use_a_queue(namespace: &Namespace, page_size: PageSize, policy: Policy) {
    const LEN: usize = 640 << 10;
    let mut options = QueueOptions::new(2, LEN);
    (options.page_size, options.protection.policy) = (page_size, policy);
    options.buffer_size = 4 * LEN;
    options.check_against(namespace.controller()).unwrap();
    let mut queue = IoQueue::open(std::slice::from_ref(namespace), &options).unwrap();
    let memory: NonNull<u8> = queue.buffer();
    assert!(memory.addr().get().is_multiple_of(4096));

    let written: Vec<u8> = (0..=250).cycle().take(LEN).collect();
    let mut read = vec![0; LEN];
    queue.copy_to_buffer(0, &written);
    for operation in [Operation::Write, Operation::DurableWrite, Operation::Flush] {
        one(&mut queue, operation, LEN).unwrap();
    }
    // A buffer may be moved while its tag is in flight, for the I/Os that follow.
    queue.place_buffer(0, 2 * LEN + 4).unwrap();
    let whole = Io { operation: Operation::Read, namespace: 0, offset: 1 << 20, len: LEN };
    queue.submit(0, whole).unwrap();
    queue.place_buffer(0, 0).unwrap();
    queue.commit();
    queue.copy_from_buffer(2 * LEN + 4, &mut read);
    queue.wait().unwrap().outcome.unwrap();
    queue.copy_from_buffer(2 * LEN + 4, &mut read);
    assert!(read == written);
    one(&mut queue, Operation::Trim, LEN).unwrap();
    one(&mut queue, Operation::Read, LEN).unwrap();
    queue.copy_from_buffer(0, &mut read);
    assert!(read == vec![0; LEN]);

    let page = Io { len: 4096, ..whole };
    assert_eq!(queue.submit_plain(1, page), policy == Policy::Static);
    if policy != Policy::Static {
        queue.submit(1, page).unwrap();
    }
    assert!(matches!(queue.submit(1, page), Err(IoError::Invalid(_))));
    queue.commit();
    let mut next = || queue.poll_plain().or_else(|| queue.poll().map(|ended| ended.tag));
    assert_eq!(std::iter::repeat_with(&mut next).flatten().next(), Some(1));
    assert!(queue.wait().is_none());

    let Statistics { namespaces, mapping, pin_time, .. } = queue.close().unwrap();
    let NamespaceStatistics { ios, commands, doorbells, queue_size, .. } = namespaces[0];
    assert_eq!((ios, commands, queue_size), (7u64, 11u64, 256usize));
    assert!((1..=16u64).contains(&doorbells) && pin_time > Duration::ZERO);
    let MappingStatistics { maps, unmaps, map_time, unmap_time, reuse_rate, .. } = mapping;
    let is_static = policy == Policy::Static;
    assert!(is_static && reuse_rate == 1.0f64 || maps > 0u64 && unmaps > 0u64);
    assert!(is_static || map_time.min(unmap_time) > Duration::ZERO);
    let exposures: [Option<Duration>; 2] = [mapping.longest_exposure, mapping.mean_exposure];
    assert_eq!(exposures.map(|time| time.is_none()), [is_static; 2]);
    let timeline: Vec<(Duration, u64)> = mapping.pinned_timeline;
    assert_eq!(timeline.iter().map(|point| point.1).max(), Some(mapping.peak_pinned_bytes));
}

#[test]
fn a_program_runs_on_the_simulator() {
    let mut options = SimulatorOptions::default();
    let controller: Controller = Simulator::default().attach(&options).unwrap();
    assert_eq!((controller.drive(), controller.mode()), (Drive::Sim, None));
    let identity = [controller.model(), controller.serial(), controller.firmware()];
    assert_eq!((identity, controller.queue_pairs()), (["nvfio simulator", "sim", "1"], 64usize));
    assert!(controller.is_emulated() && controller.can_trim());
    assert!(!controller.has_shadow_doorbells() && controller.reset_time() > Duration::ZERO);
    let namespace = controller.namespace(Nsid::new(2)).unwrap();
    assert_eq!((namespace.nsid().get(), namespace.size()), (2, 1u64 << 30));
    assert_eq!(namespace.block_size(), 4096u64);
    Policy::ALL.iter().for_each(|&policy| use_a_queue(&namespace, PageSize::Small, policy));
    assert_eq!(controller.failure(), None);

    options.fault = Some(Fault::MediaError(1));
    let namespace = Simulator::default().attach(&options).unwrap().namespace(None).unwrap();
    let mut queue = IoQueue::open(&[namespace], &QueueOptions::new(1, 512)).unwrap();
    let Err(IoError::Status(status)) = one(&mut queue, Operation::Read, 512) else { panic!() };
    assert!(status.code() == 0x281u16 && status.to_string().contains("Unrecovered Read Error"));
}

#[test]
fn a_program_binds_and_runs_a_drive_in_each_mode() {
    in_guest(&[], || {
        let device = PciDevice::find("01:00.0".parse().unwrap()).unwrap();
        assert_eq!(PciDevice::all()[0].address(), device.address());
        assert_eq!(device.path(), Path::new("/sys/bus/pci/devices/0000:01:00.0"));
        assert_eq!(device.attribute("class").as_deref(), Some("0x010802"));
        assert_eq!((device.owner(), device.driver()), (Owner::Kernel, Some("nvme".into())));
        assert_eq!((device.numa_node(), device.vfio_node()), (None::<u32>, None::<PathBuf>));
        assert!(device.is_emulated());
        let group: IommuGroup = device.iommu_group().unwrap();
        assert_eq!(group.vfio_node(), Path::new("/dev/vfio").join(group.number().to_string()));
        assert_eq!(group.blockers(), [("0000:01:00.0".to_owned(), "nvme".to_owned())]);
        let domain_type = group.domain_type();
        let original = Binding { driver: device.driver(), driver_override: None, domain_type };
        assert_eq!(device.binding(), original);

        let free: u64 = dma::free_hugepages(PageSize::Huge, None);
        dma::check_hugepages(PageSize::Huge, Some(0), free).unwrap();
        let shortage = dma::check_hugepages(PageSize::Huge, None, free + 1);
        assert!(matches!(shortage, Err(dma::Error::Hugepages { .. })));
        dma::check_memlock(1 << 20).unwrap();

        let claims = [Arc::new(Claim::take(device.clone()).unwrap())];
        let mut ran = BTreeSet::new();
        for mode in Mode::ALL {
            let binding = if mode == Mode::Phys { Binding::physical() } else { Binding::vfio() };
            claims[0].rebind(&binding).unwrap();
            mode.check(claims[0].device()).unwrap();
            let controllers: Vec<Controller> =
                Controller::attach(&claims, mode, &ControllerOptions::default()).unwrap();
            assert!(!reclaim(&claims[0]).unwrap() && controllers[0].has_shadow_doorbells());
            use_a_queue(&controllers[0].namespace(None).unwrap(), PageSize::Huge, Policy::Static);
            ran.extend(controllers[0].mode());
        }
        assert_eq!(ran, Mode::ALL.into());
        claims[0].rebind(&original).unwrap();
        assert_eq!((device.binding(), dma::free_hugepages(PageSize::Huge, None)), (original, free));
    });
}
