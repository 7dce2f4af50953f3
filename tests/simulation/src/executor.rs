//! Runs every host's threads and tasks on this thread, one turn at a time, in an order that the seed chooses.
//!
//! A thread is a coroutine with a stack of its own, which gives way wherever the real one would block.

#![allow(unsafe_code)]

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap},
    future::poll_fn,
    mem::ManuallyDrop,
    pin::Pin,
    ptr,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use async_task::Runnable;
use corosensei::{Coroutine, CoroutineResult, Yielder, stack::DefaultStack};
use futures_util::{
    future::{BoxFuture, LocalBoxFuture, join_all},
    task::AtomicWaker,
};
use tokio::sync::{Notify, oneshot};
use tracing::Instrument;
use weir_engine::{Job, Scheduler, lock};

const STACK_BYTES: usize = 2 << 20;

/// One start of a host. The servers and the operator are process 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process(pub u32);

/// Numbered so that nothing depends on the order in which tasks are woken, which tokio leaves to chance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Number {
    Started(u64),
    Computing(u64),
}

type Id = (Process, Number);

#[derive(Default)]
struct Woken {
    tasks: Mutex<BTreeSet<Id>>,
    executor: AtomicWaker,
}

struct TaskWaker(Id, Arc<Woken>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        lock(&self.1.tasks).insert(self.0);
        self.1.executor.wake();
    }
}

#[derive(Default)]
struct Executor {
    /// Those of a run that has failed are leaked, since one thread may borrow from another's stack.
    tasks: HashMap<Id, (ManuallyDrop<LocalBoxFuture<'static, ()>>, Waker)>,
    woken: Arc<Woken>,
    frozen: BTreeSet<Process>,
    started: u64,
    threads: usize,
}

/// The thread that has the turn.
struct Running<'a> {
    yielder: &'a Yielder<Waker, ()>,
    waker: Waker,
    parked: Arc<Parked>,
}

#[derive(Default)]
struct Parked(Notify);

impl Wake for Parked {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
    static RUNNING: Cell<*const Running<'static>> = const { Cell::new(ptr::null()) };
}

/// Gives turns until `main` ends.
pub async fn run<T: 'static>(seed: u64, main: impl Future<Output = T> + 'static) -> T {
    EXECUTOR.take();
    let (mut random, (sender, mut output)) = (fastrand::Rng::with_seed(seed), oneshot::channel());
    Process::default().start(async { _ = sender.send(main.await) });
    let woken = EXECUTOR.with_borrow(|executor| executor.woken.clone());
    let mut next = || {
        let (mut woken, frozen) = (lock(&woken.tasks), EXECUTOR.with_borrow(|executor| executor.frozen.clone()));
        let able: Vec<Id> = woken.iter().filter(|(process, _)| !frozen.contains(process)).copied().collect();
        woken.take(&random.choice(able)?)
    };
    let turns = poll_fn(|context| {
        woken.executor.take();
        while let Some(id) = next() {
            take_turn(id);
            if let Ok(output) = output.try_recv() {
                return Poll::Ready(output);
            }
        }
        woken.executor.register(context.waker());
        Poll::Pending
    });
    tokio::task::unconstrained(turns).await
}

fn take_turn(id: Id) {
    let Some((mut task, waker)) = EXECUTOR.with_borrow_mut(|executor| executor.tasks.remove(&id)) else { return };
    match task.as_mut().poll(&mut Context::from_waker(&waker)) {
        Poll::Ready(()) => drop(ManuallyDrop::into_inner(task)),
        Poll::Pending => _ = EXECUTOR.with_borrow_mut(|executor| executor.tasks.insert(id, (task, waker))),
    }
}

/// How many threads have not ended.
pub fn threads() -> usize {
    EXECUTOR.with_borrow(|executor| executor.threads)
}

/// Drops the tasks that are left, once no thread is.
pub fn drop_tasks() {
    assert_eq!(threads(), 0);
    while let tasks = EXECUTOR.with_borrow_mut(|executor| std::mem::take(&mut executor.tasks))
        && !tasks.is_empty()
    {
        tasks.into_values().for_each(|(task, _)| drop(ManuallyDrop::into_inner(task)));
    }
}

fn with_running<T>(work: impl FnOnce(&Running) -> T) -> T {
    let running = RUNNING.get();
    assert!(!running.is_null(), "only a thread may block");
    // SAFETY: it is set only while that thread has the turn, and points into the frame at the bottom of its stack.
    work(unsafe { &*running })
}

impl Process {
    pub fn start(self, task: impl Future<Output = ()> + 'static) {
        let number = EXECUTOR.with_borrow_mut(|executor| {
            executor.started += 1;
            executor.started
        });
        self.add(Number::Started(number), task);
    }

    fn add(self, number: Number, task: impl Future<Output = ()> + 'static) {
        let task = Box::pin(task.instrument(tracing::error_span!(parent: None, "process", number = self.0)));
        EXECUTOR.with_borrow_mut(|executor| {
            let waker = Waker::from(Arc::new(TaskWaker((self, number), executor.woken.clone())));
            waker.wake_by_ref();
            executor.tasks.insert((self, number), (ManuallyDrop::new(task), waker));
        });
    }

    /// Gives it no turn for so long, as SIGSTOP does.
    pub fn freeze(self, time: Duration) {
        if EXECUTOR.with_borrow_mut(|executor| executor.frozen.insert(self)) {
            Self::default().start(async move {
                tokio::time::sleep(time).await;
                EXECUTOR.with_borrow_mut(|executor| executor.frozen.remove(&self));
            });
        }
    }

    pub fn wait<T>(self, future: impl Future<Output = T>) -> T {
        let mut future = std::pin::pin!(future);
        with_running(|running| {
            // Even if the future is ready, others may go first.
            running.waker.wake_by_ref();
            loop {
                running.yielder.suspend(());
                RUNNING.set(ptr::from_ref(running).cast());
                if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&running.waker)) {
                    return output;
                }
            }
        })
    }
}

impl Scheduler for Process {
    fn compute(&self, age: u64, task: Runnable) {
        self.add(Number::Computing(age), async { _ = task.run() });
    }

    fn start_task(&self, task: BoxFuture<'static, ()>) {
        self.start(task);
    }

    fn start_thread(&self, (_, work): Job<'static>) {
        let stack = DefaultStack::new(STACK_BYTES).expect("there is room for a stack");
        let mut thread = Coroutine::with_stack(stack, |yielder, waker| {
            let running = Running { yielder, waker, parked: Arc::default() };
            RUNNING.set(ptr::from_ref(&running).cast());
            work();
            EXECUTOR.with_borrow_mut(|executor| executor.threads -= 1);
        });
        EXECUTOR.with_borrow_mut(|executor| executor.threads += 1);
        self.start(poll_fn(move |context| {
            let outcome = thread.resume(context.waker().clone());
            RUNNING.set(ptr::null());
            if outcome == CoroutineResult::Yield(()) { Poll::Pending } else { Poll::Ready(()) }
        }));
    }

    fn together(&self, jobs: Vec<Job>, own: Box<dyn FnOnce() + '_>) {
        let start = |(name, work): Job| {
            let (ends, ended) = oneshot::channel::<()>();
            let work: Box<dyn FnOnce() + Send> = Box::new(|| (work(), drop(ends)).0);
            // SAFETY: this call returns only after the job has. After a panic, no thread gets another turn or is dropped.
            self.start_thread(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>((name, work)) });
            ended
        };
        let ended: Vec<_> = jobs.into_iter().map(start).collect();
        own();
        self.wait(join_all(ended));
    }

    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) {
        self.wait(future);
    }

    fn park(&self, most: Duration) {
        let parked = with_running(|running| running.parked.clone());
        _ = self.wait(tokio::time::timeout(most, parked.0.notified()));
    }

    fn waker(&self) -> Waker {
        with_running(|running| running.parked.clone().into())
    }

    fn shut_down(&self) {}
}
