//! Walks JSON text and checks its grammar, building nothing.
//!
//! Decoding is the host's largest cost for each record. General parsers spend most of theirs on values and names
//! that nobody asked for, and keep neither a number's digits nor a value's place.

use std::{borrow::Cow, fmt};

use weir_wit::Kind;

pub const MAX_DEPTH: usize = 200;
/// A one in each byte.
const ONES: u64 = u64::MAX / 255;

#[derive(Clone, Copy, Debug)]
pub struct Invalid {
    problem: &'static str,
    at: usize,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at byte {}", self.problem, self.at)
    }
}

pub type Result<T> = std::result::Result<T, Invalid>;

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a [u8],
    pub at: usize,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Result<Self> {
        if text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok() {
            return Ok(Self { text, at: 0 });
        }
        Err(Invalid {
            problem: "not UTF-8",
            at: str::from_utf8(text).map_or_else(|error| error.valid_up_to(), str::len),
        })
    }

    /// Moves to the next token, and gives its first byte; 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                byte @ b'!'.. => return byte,
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                other => return other,
            }
        }
    }

    #[inline(always)]
    pub fn end(&mut self) -> Result<()> {
        self.peek();
        if self.at == self.text.len() { Ok(()) } else { self.invalid("more text after the value") }
    }

    /// Passes a value that is `depth` deep, and says what it was.
    #[inline(always)]
    pub fn value(&mut self, depth: usize) -> Result<Kind> {
        match self.peek() {
            b'"' => self.pass_string().map(|_| Kind::Text),
            b'0'..=b'9' | b'-' => self.number(),
            _ => self.apart(|scanner| scanner.other_value(depth)),
        }
    }

    /// Passes the string that comes next. It is borrowed unless it has escapes.
    #[inline(always)]
    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        let start = self.at;
        if self.pass_string()? {
            self.unescape(start).map(Cow::Owned)
        } else {
            Ok(Cow::Borrowed(&self.text[start + 1..self.at - 1]))
        }
    }

    /// Passes the object that comes next. `member` gets where each member starts and its name, and passes its value.
    #[inline(always)]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, usize, &[u8]) -> Result<()>) -> Result<()> {
        self.items(b'}', "expected `,` or `}`", |scanner| {
            scanner.peek();
            let (start, name) = (scanner.at, scanner.name()?);
            member(scanner, start, &name)
        })
    }

    /// Passes a member's name and its colon.
    #[inline(always)]
    pub fn name(&mut self) -> Result<Cow<'a, [u8]>> {
        if self.peek() != b'"' {
            return self.invalid("expected a name in double quotes");
        }
        let name = self.string()?;
        if self.peek() != b':' {
            return self.invalid("expected `:`");
        }
        self.at += 1;
        Ok(name)
    }

    /// Calls what is not inlined, on a copy. Since nothing then has its address, the scanner stays in registers.
    #[inline(always)]
    pub fn apart<T>(&mut self, pass: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let passed = pass(&mut copy);
        self.at = copy.at;
        passed
    }

    /// The text that has not been passed.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    #[inline(always)]
    pub fn items(
        &mut self,
        close: u8,
        expected: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.at += 1;
        if self.peek() != close {
            loop {
                item(self)?;
                match self.peek() {
                    b',' => self.at += 1,
                    byte if byte == close => break,
                    _ => return self.invalid(expected),
                }
            }
        }
        self.at += 1;
        Ok(())
    }

    fn other_value(&mut self, depth: usize) -> Result<Kind> {
        match self.byte() {
            b'{' | b'[' if depth >= MAX_DEPTH => self.invalid("nested more than 200 deep"),
            b'{' => self.object(|scanner, _, _| scanner.value(depth + 1).map(drop)).map(|()| Kind::Json),
            b'[' => self
                .items(b']', "expected `,` or `]`", |scanner| scanner.value(depth + 1).map(drop))
                .map(|()| Kind::Json),
            _ if self.word(b"null") => Ok(Kind::Null),
            _ if self.word(b"true") || self.word(b"false") => Ok(Kind::Bool),
            _ => self.invalid("expected a value"),
        }
    }

    /// True if it has escapes.
    #[inline(always)]
    fn pass_string(&mut self) -> Result<bool> {
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let mut escaped = false;
        self.at += 1;
        loop {
            // A quote, a backslash or a control character.
            self.pass_until(|word| below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20));
            match self.byte() {
                b'"' => break,
                b'\\' => escaped = self.apart(Self::escape).map(|()| true)?,
                ..b' ' => return self.invalid("a string has a control character, or no end"),
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Ok(escaped)
    }

    /// Moves eight bytes at a time to the first byte whose high bit `marks` sets, or near to the end of the text.
    #[inline(always)]
    fn pass_until(&mut self, marks: impl Fn(u64) -> u64) {
        let mut at = self.at;
        while let Some(&bytes) = self.text.get(at..).and_then(<[u8]>::first_chunk) {
            let marked = marks(u64::from_le_bytes(bytes)) & (ONES * 0x80);
            if marked != 0 {
                at += marked.trailing_zeros() as usize / 8;
                break;
            }
            at += 8;
        }
        self.at = at;
    }

    fn escape(&mut self) -> Result<()> {
        self.at += match self.text[self.at + 1..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return self.invalid("an unknown escape"),
        };
        Ok(())
    }

    #[cold]
    fn unescape(self, start: usize) -> Result<Vec<u8>> {
        let text = serde_json::from_slice::<String>(&self.text[start..self.at]);
        text.map(String::into_bytes)
            .map_err(|_| Invalid { problem: "a string has half of a surrogate pair", at: start })
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Kind> {
        self.word(b"-");
        if !self.word(b"0") {
            self.digits()?;
        }
        if self.word(b".") {
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            _ = self.word(b"+") || self.word(b"-");
            self.digits()?;
        }
        Ok(Kind::Number)
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<()> {
        let start = self.at;
        self.pass_until(|word| (word ^ (ONES * 0x30)) | (word ^ (ONES * 0x30)).wrapping_add(ONES * 0x76));
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { self.invalid("expected a digit") }
    }

    #[inline(always)]
    fn word<const N: usize>(&mut self, word: &[u8; N]) -> bool {
        let is_next = self.text.get(self.at..).and_then(<[u8]>::first_chunk) == Some(word);
        if is_next {
            self.at += N;
        }
        is_next
    }

    #[inline(always)]
    fn byte(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn invalid<T>(&self, problem: &'static str) -> Result<T> {
        std::hint::cold_path();
        Err(Invalid { problem, at: self.at })
    }
}
