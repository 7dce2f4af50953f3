//! The users of a host, from the file that `--users` names.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::Serialize;
use weir_core::checkpoint::sha256;

use crate::files::{Document, Result, Setting};

/// Nothing slows a guesser down but the length.
const SHORTEST_SECRET: usize = 12;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ReadOnly,
    Admin,
}

pub struct User {
    pub name: String,
    pub role: Role,
    /// The hash of each [`Credential`] that proves it. Comparing those tells a guesser nothing by how long it takes.
    proofs: Vec<String>,
}

enum Credential<'a> {
    /// `NAME:PASSWORD`.
    Basic(&'a [u8]),
    Bearer(&'a str),
}

impl Credential<'_> {
    fn hash(&self) -> String {
        match self {
            Self::Basic(login) => sha256([b"basic ", *login].concat()),
            Self::Bearer(token) => sha256(format!("bearer {token}")),
        }
    }
}

/// The one that an `Authorization` header proves.
pub fn identify<'a>(users: &'a [User], authorization: &str) -> Option<&'a User> {
    let (scheme, secret) = authorization.trim().split_once(' ')?;
    let hash = match &*scheme.to_lowercase() {
        "basic" => Credential::Basic(&BASE64_STANDARD.decode(secret.trim()).ok()?).hash(),
        "bearer" => Credential::Bearer(secret.trim()).hash(),
        _ => return None,
    };
    users.iter().find(|user| user.proofs.contains(&hash))
}

pub fn read(path: &Path) -> anyhow::Result<Vec<User>> {
    let mut all = Vec::<User>::new();
    Document::read_private(path)?.parse(|list| {
        list.one_or_more(|setting| {
            let new = user(&setting)?;
            if let Some(twin) =
                all.iter().find(|old| old.name == new.name || old.proofs.iter().any(|own| new.proofs.contains(own)))
            {
                return Err(setting.mistake(format!("it has the name or the token of {}", twin.name)));
            }
            all.push(new);
            Ok(())
        })
    })?;
    Ok(all)
}

/// No message shows a value that may be a secret.
fn user(setting: &Setting) -> Result<User> {
    let keys = setting.value.is_object().then(|| setting.clone().keys(&["name", "role", "password", "token"]));
    let keys =
        keys.ok_or_else(|| setting.mistake("expected a map with a name, a role, and a password or a token"))??;
    let name = keys.required("name", |name| {
        let is_valid = |text: &String| !text.is_empty() && !text.contains(|own: char| own == ':' || own.is_control());
        Some(name.text()?).filter(is_valid).ok_or_else(|| name.mistake("expected a name with no `:` in it"))
    })?;
    let secret = |own: Setting| {
        let text = own.value.as_str().map(str::to_owned).filter(|text| text.trim().chars().count() >= SHORTEST_SECRET);
        text.ok_or_else(|| own.mistake(format!("expected text of at least {SHORTEST_SECRET} characters")))
    };
    let basic =
        keys.optional("password", secret)?.map(|own| Credential::Basic(format!("{name}:{own}").as_bytes()).hash());
    let bearer = keys.optional("token", secret)?.map(|token| Credential::Bearer(token.trim()).hash());
    let role = keys.or("role", Role::ReadOnly, |role| {
        role.choice("role", &[("admin", Role::Admin), ("read-only", Role::ReadOnly)])
    })?;
    match Vec::from_iter(basic.into_iter().chain(bearer)) {
        none if none.is_empty() => Err(setting.mistake("it has neither a `password` nor a `token`")),
        proofs => Ok(User { name, role, proofs }),
    }
}
