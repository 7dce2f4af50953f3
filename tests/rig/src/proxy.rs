//! A TCP proxy on loopback that can lose a chosen request or its reply. With it tests force a crash or an outage
//! at an exact step of a protocol, and the host needs no hooks.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

#[derive(Clone, Copy)]
pub enum Framing {
    /// A request is a length and that many bytes.
    Kafka,
    /// A request is whatever one read gives.
    Bytes,
}

pub enum Verdict {
    Pass,
    /// Close the connection before the server sees the request.
    LoseRequest,
    /// Let the server answer, call this, and close the connection instead of passing the answer on.
    LoseReply(Box<dyn FnOnce() + Send>),
}

/// It applies for as long as it is held.
pub type Rule = Arc<dyn Fn(&[u8]) -> Verdict + Send + Sync>;
type Rules = Arc<Mutex<Vec<Weak<dyn Fn(&[u8]) -> Verdict + Send + Sync>>>>;

pub struct Proxy {
    pub address: String,
    rules: Rules,
}

impl Proxy {
    pub fn start(listener: TcpListener, server: u16, framing: Framing) -> Result<Self> {
        let proxy = Self { address: listener.local_addr()?.to_string(), rules: Rules::default() };
        let rules = proxy.rules.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let rules = rules.clone();
                thread::spawn(move || {
                    let server = TcpStream::connect(("127.0.0.1", server))?;
                    _ = relay(&client, &server, framing, &rules);
                    server.shutdown(Shutdown::Both).and(client.shutdown(Shutdown::Both))
                });
            }
        });
        Ok(proxy)
    }

    #[must_use]
    pub fn rule(&self, rule: impl Fn(&[u8]) -> Verdict + Send + Sync + 'static) -> Rule {
        let rule: Rule = Arc::new(rule);
        self.rules.lock().expect("no holder panics").push(Arc::downgrade(&rule));
        rule
    }
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, framing: Framing, rules: &Rules) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (lose_reply, on_reply) = std::sync::mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        let mut reply = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from_server.read(&mut reply) {
            if on_reply.try_recv().map(|then| then()).is_ok() || to_client.write_all(&reply[..len]).is_err() {
                break;
            }
        }
        to_client.shutdown(Shutdown::Both)
    });

    loop {
        let mut request = vec![0; if matches!(framing, Framing::Kafka) { 4 } else { 1 << 16 }];
        if let Framing::Kafka = framing {
            client.read_exact(&mut request)?;
            request.resize(4 + u32::from_be_bytes(request[..].try_into().expect("four bytes")) as usize, 0);
            client.read_exact(&mut request[4..])?;
        } else {
            let len @ 1.. = client.read(&mut request)? else { return Ok(()) };
            request.truncate(len);
        }
        let held: Vec<Rule> = rules.lock().expect("no holder panics").iter().flat_map(Weak::upgrade).collect();
        for rule in held {
            match rule(&request) {
                Verdict::Pass => {}
                Verdict::LoseRequest => return Ok(()),
                Verdict::LoseReply(then) => _ = lose_reply.send(then),
            }
        }
        server.write_all(&request)?;
    }
}

/// The API key and the client id of a Kafka request.
pub fn kafka_header(request: &[u8]) -> (i16, &[u8]) {
    let number = |at: usize| i16::from_be_bytes([request[at], request[at + 1]]);
    (number(4), &request[14..][..number(12).max(0) as usize])
}

pub fn contains(request: &[u8], text: &str) -> bool {
    request.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Listens on a free port, and passes what clients send on to the server after a delay. Requests overlap, as on a
/// long wire.
pub fn delayed(server: u16, delay: Duration) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    let serve = move |mut client: TcpStream| {
        let mut server = TcpStream::connect(("127.0.0.1", server))?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
        let (wire, arrivals) = std::sync::mpsc::channel::<(Instant, Vec<u8>)>();
        thread::spawn(move || io::copy(&mut from_server, &mut to_client));
        thread::spawn(move || {
            for (sent, bytes) in arrivals {
                thread::sleep(delay.saturating_sub(sent.elapsed()));
                server.write_all(&bytes)?;
            }
            server.shutdown(Shutdown::Both)
        });
        let mut bytes = vec![0; 1 << 16];
        while let len @ 1.. = client.read(&mut bytes)? {
            _ = wire.send((Instant::now(), bytes[..len].to_vec()));
        }
        io::Result::Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || serve(client)))));
    Ok(port)
}
