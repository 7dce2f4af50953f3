//! The threads that decode, call plugins and encode.
//!
//! They are not tokio's: this work never yields for long stretches, which would starve I/O, and it is best done
//! oldest first, since later batches wait for earlier ones.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use async_task::{Runnable, Task};
use tokio::runtime::Handle;

use crate::lock;

/// Room for a plugin's stack, which wasmtime limits to 512 KiB, and ours.
const STACK_BYTES: usize = 4 << 20;

pub struct Workers {
    queue: Arc<Queue>,
    threads: usize,
    spawned: AtomicU64,
    io: Handle,
}

struct Queue {
    /// The tasks that can go on, by age. None once the workers are to end.
    ready: Mutex<Option<BTreeMap<u64, Runnable>>>,
    changed: Condvar,
}

impl Workers {
    /// Tasks may await the timers and sockets of `io`.
    pub fn new(threads: usize, io: Handle) -> std::io::Result<Self> {
        let queue = Arc::new(Queue { ready: Mutex::new(Some(BTreeMap::new())), changed: Condvar::new() });
        for number in 0..threads {
            let (queue, io) = (queue.clone(), io.clone());
            thread::Builder::new().name(format!("worker-{number}")).stack_size(STACK_BYTES).spawn(move || {
                let _io = io.enter();
                while let Some(task) = queue.next() {
                    task.run();
                }
            })?;
        }
        Ok(Self { queue, threads, spawned: AtomicU64::new(0), io })
    }

    pub fn io(&self) -> &Handle {
        &self.io
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Dropping the handle cancels the task.
    pub(crate) fn spawn<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (queue, age) = (self.queue.clone(), self.spawned.fetch_add(1, Ordering::Relaxed));
        let (runnable, task) = async_task::spawn(future, move |runnable| {
            let mut ready = lock(&queue.ready);
            let Some(tasks) = &mut *ready else { return drop(ready) };
            tasks.insert(age, runnable);
            drop(ready);
            queue.changed.notify_one();
        });
        runnable.schedule();
        task
    }
}

impl Queue {
    fn next(&self) -> Option<Runnable> {
        let idle = |ready: &mut Option<BTreeMap<_, _>>| ready.as_ref().is_some_and(BTreeMap::is_empty);
        let mut ready = self.changed.wait_while(lock(&self.ready), idle).ok()?;
        Some(ready.as_mut()?.pop_first()?.1)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Dropped outside the lock, since a task's end can wake another.
        let tasks = lock(&self.queue.ready).take();
        self.queue.changed.notify_all();
        drop(tasks);
    }
}
