//! OAUTHBEARER's tokens, by OAuth's client credentials. librdkafka's own way needs the system's libcurl, and fetches for
//! each client apart.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::CString,
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rdkafka::bindings as sys;
use serde_json::Value;
use ureq::Agent;

use super::REQUEST_TIMEOUT;
use crate::{Fault, OrFault, Result, registry::system_tls};

const PREFIX: &str = "sasl.oauthbearer.";
const CHECK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);
/// Of a token that says nothing of its life.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);

pub struct Tokens {
    url: String,
    client_id: CString,
    authorization: String,
    scope: Option<String>,
    /// Each name, then its value.
    extensions: Vec<CString>,
    latest: Mutex<Option<Token>>,
    /// The addresses of the clients that are alive.
    clients: Mutex<HashSet<usize>>,
}

#[derive(Clone)]
struct Token {
    value: CString,
    /// Half way to its expiry.
    renewal: SystemTime,
    expiry: SystemTime,
}

/// While it lasts, a client is given each new token.
pub struct Subscription(Arc<Tokens>, usize);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Tokens {
    /// Takes its own out of librdkafka's properties. None unless they ask for it.
    pub fn take_from(properties: &mut BTreeMap<String, String>) -> Result<Option<Arc<Self>>> {
        if !properties.get("sasl.oauthbearer.method").is_some_and(|method| method.trim().eq_ignore_ascii_case("oidc")) {
            return Ok(None);
        }
        let mut take = |name: &str| {
            let missing = || Fault::fatal(format_args!("the Kafka property `{PREFIX}{name}` is missing"));
            properties.remove(&format!("{PREFIX}{name}")).ok_or_else(missing)
        };
        let (_, url, id, secret) =
            (take("method")?, take("token.endpoint.url")?, take("client.id")?, take("client.secret")?);
        let (scope, extensions) = (take("scope").ok(), take("extensions").unwrap_or_default());
        let pairs =
            extensions.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| pair.trim().split_once('='));
        let pairs = pairs
            .collect::<Option<Vec<_>>>()
            .ok_or(Fault::fatal("sasl.oauthbearer.extensions takes NAME=VALUE,..."))?;
        let text = |text: &str| CString::new(text).or_fatal("the Kafka settings");
        let tokens = Arc::new(Self {
            authorization: crate::basic_login(format!("{id}:{secret}")),
            client_id: text(&id)?,
            extensions: pairs.into_iter().flat_map(|(name, value)| [name, value]).map(text).collect::<Result<_>>()?,
            latest: Mutex::default(),
            clients: Mutex::default(),
            url,
            scope,
        });
        let own = Arc::downgrade(&tokens);
        thread::Builder::new()
            .name("oauth".into())
            .spawn(move || Self::keep_fresh(&own))
            .or_fatal("starting a thread")?;
        Ok(Some(tokens))
    }

    /// # Safety
    /// The client outlives the result.
    pub unsafe fn subscribe(self: &Arc<Self>, client: *mut sys::rd_kafka_t) -> Result<Subscription> {
        let (mut latest, subscription) = (lock(&self.latest), Subscription(self.clone(), client.expose_provenance()));
        // An endpoint that is away holds nothing up for as long as the token lasts.
        let token = match latest.clone().filter(|token| token.expiry > SystemTime::now() + CHECK) {
            Some(token) => token,
            None => self.renew(&mut latest)?,
        };
        lock(&self.clients).insert(subscription.1);
        // SAFETY: the caller's promise.
        unsafe { self.give(client, &token) }.map(|()| subscription)
    }

    fn keep_fresh(own: &Weak<Self>) {
        while let Some(tokens) = own.upgrade() {
            let is_due = lock(&tokens.latest).as_ref().is_some_and(|token| token.renewal <= SystemTime::now());
            let renewed =
                is_due.then(|| tokens.fetch().and_then(|token| tokens.publish(&mut lock(&tokens.latest), token)));
            match renewed {
                Some(Err(fault)) => {
                    tracing::warn!("{fault}; will try again");
                    thread::sleep(RETRY);
                }
                _ => thread::sleep(CHECK),
            }
        }
    }

    fn renew(&self, latest: &mut Option<Token>) -> Result<Token> {
        self.publish(latest, self.fetch()?)
    }

    fn publish(&self, latest: &mut Option<Token>, token: Token) -> Result<Token> {
        for &client in lock(&self.clients).iter() {
            // SAFETY: a client leaves the set, under this lock, before it is destroyed.
            unsafe { self.give(std::ptr::with_exposed_provenance_mut(client), &token) }?;
        }
        Ok(latest.insert(token).clone())
    }

    /// # Safety
    /// `client` is a live client.
    unsafe fn give(&self, client: *mut sys::rd_kafka_t, token: &Token) -> Result<()> {
        let mut extensions: Vec<_> = self.extensions.iter().map(|text| text.as_ptr()).collect();
        let (expiry, mut why) = (token.expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(), [0; 256]);
        // SAFETY: all the texts are copied, and the error's is cut to the room that it is given.
        unsafe {
            match sys::rd_kafka_oauthbearer_set_token(
                client,
                token.value.as_ptr(),
                expiry.as_millis() as i64,
                self.client_id.as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                why.as_mut_ptr(),
                why.len(),
            ) {
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
                _ => Err(super::admin::owned_text(why.as_ptr())).or_passing("logging in to Kafka with a token"),
            }
        }
    }

    fn fetch(&self) -> Result<Token> {
        let (doing, asked) = (format!("fetching a token for Kafka from {}", self.url), SystemTime::now());
        let config = Agent::config_builder().tls_config(system_tls()).max_redirects(0).proxy(None);
        let agent: Agent = config.timeout_global(Some(REQUEST_TIMEOUT)).build().into();
        let form = [("grant_type", "client_credentials")]
            .into_iter()
            .chain(self.scope.as_deref().map(|scope| ("scope", scope)));
        let reply = agent.post(&self.url).header("authorization", &self.authorization).send_form(form);
        let reply = reply.and_then(|mut reply| reply.body_mut().read_to_vec()).or_passing(&doing)?;
        let reply: Value = serde_json::from_slice(&reply).or_passing(&doing)?;
        let value = reply["access_token"].as_str().ok_or("the reply has no access_token").or_passing(&doing)?;

        // The broker goes by a JWT's own expiry.
        let claims = value.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let claimed = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64());
        let after = |start: SystemTime, seconds: Option<u64>| start.checked_add(Duration::from_secs(seconds?));
        let expiry = after(SystemTime::UNIX_EPOCH, claimed).or(after(asked, reply["expires_in"].as_u64()));
        let expiry = expiry.unwrap_or(asked + ASSUMED_LIFE);
        let life =
            expiry.duration_since(asked).map_err(|_| "it has expired by this machine's clock").or_passing(&doing)?;
        Ok(Token { value: CString::new(value).or_passing(&doing)?, renewal: asked + life / 2, expiry })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.0.clients).remove(&self.1);
    }
}
