//! Gives a value to tasks one at a time, in the order in which they were promised it.

use tokio::sync::oneshot;

/// The end of the line of leases.
pub struct Relay<T>(oneshot::Receiver<T>);

/// One turn with the value. If it is dropped without [`pass`](Self::pass), no later turn comes: its task has
/// failed, and so halts the others.
pub struct Lease<T> {
    from: oneshot::Receiver<T>,
    held: Option<T>,
    to: oneshot::Sender<T>,
}

impl<T> Relay<T> {
    pub fn new(value: T) -> Self {
        let (first, relay) = Self::awaiting();
        _ = first.send(value);
        relay
    }

    /// A relay whose value is still to be sent.
    pub fn awaiting() -> (oneshot::Sender<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    pub fn lease(&mut self) -> Lease<T> {
        let (to, next) = oneshot::channel();
        Lease { from: std::mem::replace(&mut self.0, next), held: None, to }
    }
}

impl<T> Lease<T> {
    /// Waits for the turn, unless it has already come.
    pub async fn hold(&mut self) -> &mut T {
        if self.held.is_none() {
            let Ok(value) = (&mut self.from).await else { return std::future::pending().await };
            self.held = Some(value);
        }
        self.held.as_mut().expect("just set")
    }

    /// Ends a turn that has come.
    pub fn pass(self) {
        _ = self.to.send(self.held.expect("the lease is held"));
    }

    /// Takes the value out of the relay for good.
    pub async fn keep(mut self) -> T {
        self.hold().await;
        self.held.expect("just held")
    }
}
