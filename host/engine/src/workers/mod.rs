//! Where a pipeline's work is done, and the only way in which a run starts a thread or waits.

mod threads;

use std::{
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
    time::Duration,
};

use async_task::{Runnable, Task};
use futures_util::future::BoxFuture;
use tokio::{runtime::Handle, sync::oneshot};

/// A thread's name, and its work.
pub type Job<'a> = (&'static str, Box<dyn FnOnce() + Send + 'a>);

/// Gives threads and tasks their turns: the system does, or the simulation, by its seed.
pub trait Scheduler: Send + Sync {
    /// Gives a task that computes one turn. The older go first.
    fn compute(&self, age: u64, task: Runnable);

    /// Starts a task that only waits.
    fn start_task(&self, task: BoxFuture<'static, ()>);

    fn start_thread(&self, job: Job<'static>);

    /// Does each job on a thread of its own and `own` on this one, and returns when all are done.
    fn together(&self, jobs: Vec<Job>, own: Box<dyn FnOnce() + '_>);

    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>);

    /// Sleeps until the time is up, or this thread's [waker](Self::waker) is used, or has been since the last time.
    fn park(&self, most: Duration);

    fn waker(&self) -> Waker;

    /// Drops the tasks that compute.
    fn shut_down(&self);
}

pub struct Workers {
    scheduler: Arc<dyn Scheduler>,
    threads: usize,
    spawned: AtomicU64,
    io: Handle,
}

impl Workers {
    /// Tasks may await the timers and sockets of `io`.
    pub fn new(threads: usize, io: Handle) -> std::io::Result<Self> {
        Ok(Self::under(Arc::new(threads::Threads::start(threads, io.clone())?), threads, io))
    }

    pub fn under(scheduler: Arc<dyn Scheduler>, threads: usize, io: Handle) -> Self {
        Self { scheduler, threads, spawned: AtomicU64::new(0), io }
    }

    pub fn io(&self) -> &Handle {
        &self.io
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn scheduler(&self) -> &Arc<dyn Scheduler> {
        &self.scheduler
    }

    /// Starts a task that computes. Dropping the handle cancels it.
    pub(crate) fn spawn<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (scheduler, age) = (self.scheduler.clone(), self.spawned.fetch_add(1, Ordering::Relaxed));
        let (runnable, task) = async_task::spawn(future, move |runnable| scheduler.compute(age, runnable));
        runnable.schedule();
        task
    }

    /// Starts a task that only waits. It goes on whether or not its output is awaited.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, output) = oneshot::channel();
        self.scheduler.start_task(Box::pin(async { _ = sender.send(task.await) }));
        output
    }

    /// Blocks on a future.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let mut output = None;
        self.scheduler.block_on(pin!(async { output = Some(future.await) }));
        output.expect("the future has ended")
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.scheduler.shut_down();
    }
}
