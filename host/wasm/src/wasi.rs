//! Enough of WASI 0.2 for a language's runtime to start, with nothing granted.
//!
//! There are no folders, variables or arguments, the clocks stand at zero, and what is printed goes to the log. Any other
//! import is there, but traps when it is called. So nothing here can block, which a call's time limit could not end.

use wasmtime::{
    Result, StoreContextMut, bail,
    component::{Component, Linker, LinkerInstance, Resource, ResourceType, Val, types::ComponentItem},
    ensure,
};

use crate::{
    bindings::weir::plugin::host::{Host, Level},
    guest::{Guest, LONGEST_MESSAGE},
};

/// Each handle takes memory of the host's.
const MAX_STREAMS: u32 = 1000;
const MAX_IMPORTS: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
const WRITABLE_BYTES: u64 = 1 << 16;

/// Standard input, output and error.
#[derive(Default)]
pub struct Streams {
    open: u32,
    /// What has been printed since the last line break.
    line: Vec<u8>,
}

/// Defines all that the component imports, except the contract.
pub fn link(linker: &mut Linker<Guest>, component: &Component) -> Result<()> {
    let (engine, imports) = (component.engine(), component.component_type());
    let items_in = |import: &ComponentItem| match import {
        ComponentItem::ComponentInstance(instance) => 1 + instance.exports(engine).count(),
        _ => 1,
    };
    let items: usize = imports.imports(engine).map(|(_, import)| items_in(&import.ty)).sum();
    ensure!(items <= MAX_IMPORTS, "it imports over {MAX_IMPORTS} functions and types");
    for (name, import) in imports.imports(engine).filter(|(name, _)| !name.starts_with("weir:plugin/host@")) {
        let ComponentItem::ComponentInstance(instance) = import.ty else {
            define(&mut linker.root(), "", name, &import.ty)?;
            continue;
        };
        let (mut linker, interface) = (linker.instance(name)?, name.split('@').next().unwrap_or(name));
        instance.exports(engine).try_for_each(|(name, item)| define(&mut linker, interface, name, &item.ty))?;
    }
    Ok(())
}

fn define(linker: &mut LinkerInstance<Guest>, interface: &str, name: &str, item: &ComponentItem) -> Result<()> {
    let full_name = format!("{interface:.100}#{name:.100}");
    match item {
        ComponentItem::Resource(_) => linker.resource(name, ResourceType::host::<Streams>(), |mut store, _| {
            store.data_mut().streams.open -= 1;
            Ok(())
        }),
        ComponentItem::ComponentFunc(_) => linker.func_new(name, move |store, _, arguments, results| {
            let answer = answer(store, &full_name, arguments)?;
            results.iter_mut().take(1).for_each(|result| *result = answer.clone());
            Ok(())
        }),
        _ => Ok(()),
    }
}

fn answer(mut store: StoreContextMut<Guest>, name: &str, arguments: &[Val]) -> Result<Val> {
    let guest = store.data_mut();
    guest.clock.check()?;
    Ok(match (name.strip_prefix("wasi:").unwrap_or_default(), arguments) {
        (
            "cli/environment#get-environment" | "cli/environment#get-arguments" | "filesystem/preopens#get-directories",
            _,
        ) => Val::List(Vec::new()),
        (
            "cli/environment#initial-cwd"
            | "cli/terminal-stdin#get-terminal-stdin"
            | "cli/terminal-stdout#get-terminal-stdout"
            | "cli/terminal-stderr#get-terminal-stderr",
            _,
        ) => Val::Option(None),
        ("clocks/monotonic-clock#now" | "clocks/monotonic-clock#resolution", _) => Val::U64(0),
        ("clocks/wall-clock#now" | "clocks/wall-clock#resolution", _) => {
            Val::Record(vec![("seconds".into(), Val::U64(0)), ("nanoseconds".into(), Val::U32(0))])
        }
        ("random/random#get-random-u64" | "random/insecure#get-insecure-random-u64", _) => Val::U64(guest.random()?),
        ("random/insecure-seed#insecure-seed", _) => {
            Val::Tuple(vec![Val::U64(guest.random()?), Val::U64(guest.random()?)])
        }
        ("random/random#get-random-bytes" | "random/insecure#get-insecure-random-bytes", &[Val::U64(len)]) => {
            ensure!(len <= MAX_RANDOM_BYTES, "it asked for over {MAX_RANDOM_BYTES} random bytes at once");
            let mut bytes = vec![0; len as usize];
            getrandom::fill(&mut bytes).map_err(wasmtime::Error::msg)?;
            Val::List(bytes.into_iter().map(Val::U8).collect())
        }
        ("cli/stdin#get-stdin" | "cli/stdout#get-stdout" | "cli/stderr#get-stderr", _) => {
            guest.streams.open += 1;
            ensure!(guest.streams.open <= MAX_STREAMS, "it opened over {MAX_STREAMS} streams");
            Val::Resource(Resource::<Streams>::new_own(0).try_into_resource_any(store)?)
        }
        (method, [Val::Resource(stream), rest @ ..])
            if let Some(method) = method.strip_prefix("io/streams#[method]output-stream.") =>
        {
            let outcome = match (method, rest) {
                ("check-write", _) => Some(Box::new(Val::U64(WRITABLE_BYTES))),
                ("flush" | "blocking-flush", _) => None,
                ("write" | "blocking-write-and-flush", [Val::List(bytes)]) => print(guest, bytes).map(|()| None)?,
                _ => bail!("it called {name}, which no plugin is granted"),
            };
            // A borrowed handle has to be given back before the call ends.
            stream.resource_drop(store)?;
            Val::Result(Ok(outcome))
        }
        _ => bail!("it called {name}, which no plugin is granted"),
    })
}

fn print(guest: &mut Guest, bytes: &[Val]) -> Result<()> {
    for byte in bytes {
        match *byte {
            Val::U8(b'\n') => {
                let line = std::mem::take(&mut guest.streams.line);
                guest.log(Level::Info, String::from_utf8_lossy(&line).into_owned())?;
            }
            Val::U8(byte) if guest.streams.line.len() < LONGEST_MESSAGE => guest.streams.line.push(byte),
            _ => {}
        }
    }
    Ok(())
}
