//! Trouble between the hosts and a server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use weir_rig::proxy::{Proxy, Verdict};

use super::Fault;

#[derive(Clone, Copy)]
pub enum Trouble {
    /// In milliseconds.
    Delay(u64),
    Cut,
    LostReplies,
}

/// It counts only if a request met it.
pub fn disturb<'a>(proxies: impl IntoIterator<Item = &'a Proxy>, trouble: Trouble) -> Fault<'a> {
    let has_hit = Arc::new(AtomicBool::new(false));
    let own = has_hit.clone();
    let rule = move |_: &[u8]| {
        let verdict = match trouble {
            Trouble::LostReplies if fastrand::u8(..3) > 0 => return Verdict::Pass,
            Trouble::LostReplies => Verdict::LoseReply(Box::new(|| ())),
            Trouble::Cut => Verdict::LoseRequest,
            Trouble::Delay(millis) => {
                thread::sleep(Duration::from_millis(millis));
                Verdict::Pass
            }
        };
        own.store(true, SeqCst);
        verdict
    };
    let rules = Vec::from_iter(proxies.into_iter().map(|proxy| proxy.rule(rule.clone())));
    let heal = move || {
        drop(rules);
        Ok(())
    };
    Fault::healed_by(heal).confirmed_by(move || Ok(has_hit.load(SeqCst)))
}
