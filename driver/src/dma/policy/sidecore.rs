//! The sidecore: a thread that polls on its own CPU and makes the calls that others post.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, Weak};

use nvfio_util::{attribute, lock, relax};

use super::worker::Worker;
use crate::dma::backend::iommu::IommuOps;
use crate::dma::{Error, PageSize};
use crate::sys::DmaMapping;
use crate::sys::process::{pin_thread, thread_cpus};

const QUEUED_CALLS: usize = 256;

/// One thread a CPU serves every job that names it: two pollers there would take turns.
static SIDECORES: Mutex<Vec<(usize, Weak<Sidecore>)>> = Mutex::new(Vec::new());

struct Sidecore {
    posts: SyncSender<Post>,
    _worker: Worker,
}

struct Post {
    call: IommuCall,
    mailbox: Arc<SidecoreMailbox>,
}

enum IommuCall {
    Map(DmaMapping, PageSize),
    Unmap { iova: u64, len: u64 },
}

struct SidecoreMailbox {
    ops: Arc<dyn IommuOps>,
    answer: Mutex<io::Result<u64>>,
    is_answered: AtomicBool,
}

/// Passes calls to the sidecore, and waits for each.
struct Proxy {
    sidecore: Arc<Sidecore>,
    mailbox: Mutex<Arc<SidecoreMailbox>>,
}

pub(super) fn check(cpu: usize) -> Result<(), Error> {
    let folder = Path::new("/sys/devices/system/cpu").join(format!("cpu{cpu}"));
    let is_online = folder.exists() && attribute(folder.join("online")) != Some(0u8);
    if is_online { Ok(()) } else { Err(Error::Sidecore { cpu, reason: "no such CPU is online" }) }
}

/// Has the calls of `ops` made on `cpu`, and moves the calling thread off that CPU.
pub(super) fn on_cpu(cpu: usize, ops: Arc<dyn IommuOps>) -> Result<Arc<dyn IommuOps>, Error> {
    let mut others = thread_cpus().map_err(Error::doing("read this thread's CPUs"))?;
    others.retain(|&other| other != cpu);
    pin_thread(None, &others)
        .map_err(|_| Error::Sidecore { cpu, reason: "the job itself may run on no other CPU" })?;

    let mut sidecores = lock(&SIDECORES);
    sidecores.retain(|(_, sidecore)| sidecore.strong_count() > 0);
    let running =
        sidecores.iter().filter(|entry| entry.0 == cpu).find_map(|entry| entry.1.upgrade());
    let sidecore = match running {
        Some(sidecore) => sidecore,
        None => {
            let sidecore = Arc::new(Sidecore::start(cpu)?);
            sidecores.push((cpu, Arc::downgrade(&sidecore)));
            sidecore
        }
    };
    let mailbox =
        SidecoreMailbox { ops, answer: Mutex::new(Ok(0)), is_answered: AtomicBool::new(false) };
    Ok(Arc::new(Proxy { sidecore, mailbox: Mutex::new(Arc::new(mailbox)) }))
}

impl Sidecore {
    fn start(cpu: usize) -> Result<Self, Error> {
        let (posts, posted) = mpsc::sync_channel::<Post>(QUEUED_CALLS);
        let mut spins = 0;
        let poll = move || posted.try_recv().map_or_else(|_| relax(&mut spins), Post::answer);
        let worker =
            Worker::spawn("nvfio-sidecore", poll).map_err(Error::doing("start the sidecore"))?;
        let forbidden = Error::Sidecore { cpu, reason: "this process may not run there" };
        worker.run_on(&[cpu]).map_err(|_| forbidden)?;
        Ok(Self { posts, _worker: worker })
    }
}

impl Post {
    fn answer(self) {
        let SidecoreMailbox { ops, answer, is_answered } = &*self.mailbox;
        *lock(answer) = match self.call {
            IommuCall::Map(mapping, page_size) => {
                // SAFETY: `Proxy::map`'s caller made the promise, and is waiting for this call.
                unsafe { ops.map(mapping, page_size) }.map(|()| 0)
            }
            IommuCall::Unmap { iova, len } => ops.unmap(iova, len),
        };
        is_answered.store(true, Ordering::Release);
    }
}

impl Proxy {
    fn post(&self, call: IommuCall) -> io::Result<u64> {
        let mailbox = lock(&self.mailbox);
        let post = Post { call, mailbox: Arc::clone(&mailbox) };
        self.sidecore.posts.send(post).map_err(|_| io::Error::other("the sidecore has ended"))?;
        // This waits for the kernel, as the call itself would, and not for a device.
        let mut spins = 0;
        while !mailbox.is_answered.load(Ordering::Acquire) {
            relax(&mut spins);
        }
        mailbox.is_answered.store(false, Ordering::Relaxed);
        std::mem::replace(&mut *lock(&mailbox.answer), Ok(0))
    }
}

impl IommuOps for Proxy {
    unsafe fn map(&self, mapping: DmaMapping, page_size: PageSize) -> io::Result<()> {
        self.post(IommuCall::Map(mapping, page_size)).map(drop)
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        self.post(IommuCall::Unmap { iova, len })
    }
}
