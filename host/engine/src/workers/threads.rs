//! The system's own threads.
//!
//! Those that decode, call plugins and encode are not tokio's: this work never yields for long stretches, which would
//! starve I/O, and it is best done oldest first, since later batches wait for earlier ones.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, Condvar, Mutex},
    task::{Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use async_task::Runnable;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tracing::Span;

use super::{Job, Scheduler};
use crate::lock;

/// Room for a plugin's stack, which wasmtime limits to 512 KiB, and ours.
const STACK_BYTES: usize = 4 << 20;

pub struct Threads {
    queue: Arc<Queue>,
    io: Handle,
}

struct Queue {
    /// The tasks that can go on, by age. None once the workers are to end.
    ready: Mutex<Option<BTreeMap<u64, Runnable>>>,
    changed: Condvar,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Threads {
    pub fn start(workers: usize, io: Handle) -> std::io::Result<Self> {
        let queue = Arc::new(Queue { ready: Mutex::new(Some(BTreeMap::new())), changed: Condvar::new() });
        for number in 0..workers {
            let (queue, io) = (queue.clone(), io.clone());
            thread::Builder::new().name(format!("worker-{number}")).stack_size(STACK_BYTES).spawn(move || {
                let _io = io.enter();
                while let Some(task) = queue.next() {
                    task.run();
                }
            })?;
        }
        Ok(Self { queue, io })
    }
}

impl Queue {
    fn next(&self) -> Option<Runnable> {
        let idle = |ready: &mut Option<BTreeMap<_, _>>| ready.as_ref().is_some_and(BTreeMap::is_empty);
        let mut ready = self.changed.wait_while(lock(&self.ready), idle).ok()?;
        Some(ready.as_mut()?.pop_first()?.1)
    }
}

/// A thread for a job, whose log lines name the pipeline as this thread's do.
fn thread_for<'a>((name, work): Job<'a>) -> (thread::Builder, impl FnOnce() + Send + 'a) {
    let span = Span::current();
    (thread::Builder::new().name(name.into()), move || span.in_scope(work))
}

impl Scheduler for Threads {
    fn compute(&self, age: u64, task: Runnable) {
        let mut ready = lock(&self.queue.ready);
        let Some(tasks) = &mut *ready else { return drop(ready) };
        tasks.insert(age, task);
        drop(ready);
        self.queue.changed.notify_one();
    }

    fn start_task(&self, task: BoxFuture<'static, ()>) {
        self.io.spawn(task);
    }

    fn start_thread(&self, job: Job<'static>) {
        let (thread, work) = thread_for(job);
        thread.spawn(work).expect("a thread can be started");
    }

    fn together(&self, jobs: Vec<Job>, own: Box<dyn FnOnce() + '_>) {
        thread::scope(|scope| {
            for (thread, work) in jobs.into_iter().map(thread_for) {
                thread.spawn_scoped(scope, work).expect("a thread can be started");
            }
            own();
        });
    }

    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) {
        self.io.block_on(future);
    }

    fn park(&self, most: Duration) {
        thread::park_timeout(most);
    }

    fn waker(&self) -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }

    fn shut_down(&self) {
        // Dropped outside the lock, since a task's end can wake another.
        let tasks = lock(&self.queue.ready).take();
        self.queue.changed.notify_all();
        drop(tasks);
    }
}
