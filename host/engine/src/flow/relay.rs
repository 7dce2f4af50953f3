//! Gives a value to tasks one at a time, in the order in which they were promised it.

use tokio::sync::oneshot;
use weir_io::Result;

use crate::halt::Halt;

/// The end of the line of leases.
pub struct Relay<T>(oneshot::Receiver<T>);

/// One turn with the value. Dropping it without [`pass`](Self::pass) fails all later turns.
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
    pub async fn hold(&mut self) -> Result<&mut T> {
        if self.held.is_none() {
            self.held = Some((&mut self.from).await.map_err(|_| Halt::echo())?);
        }
        Ok(self.held.as_mut().expect("just set"))
    }

    /// Ends a turn that has come.
    pub fn pass(self) {
        _ = self.to.send(self.held.expect("the lease is held"));
    }
}
