//! A topic's values mostly have the same names in the same order. Checking that a name is the one expected takes one
//! comparison, whereas finding its end is a chain of steps that each wait for the last.

use weir_wit::short;

use super::Tree;

/// How many of a value's names are remembered, and the longest that is, with its quotes and colon.
const NAMES: usize = 1024;
const LONGEST: usize = 32;

/// The names in the last value that was read, in order. It only saves time: any gives the same result.
#[derive(Default)]
pub struct Habits<'t>(Vec<Option<Name<'t>>>);

#[derive(Clone)]
struct Name<'t> {
    /// As it was written, up to its colon.
    text: [u8; LONGEST],
    len: usize,
    parent: &'t Tree,
    child: Option<&'t Tree>,
}

impl<'t> Habits<'t> {
    /// If the text starts with the name that was at this place: its length, and the parent's child of that name.
    #[inline(always)]
    pub(super) fn recall(&self, place: usize, parent: &Tree, text: &[u8]) -> Option<(usize, Option<&'t Tree>)> {
        let name = self.0.get(place)?.as_ref()?;
        let is_same = std::ptr::eq(name.parent, parent) && short::equal(text.get(..name.len)?, &name.text[..name.len]);
        is_same.then_some((name.len, name.child))
    }

    pub(super) fn learn(&mut self, place: usize, parent: &'t Tree, text: &[u8], child: Option<&'t Tree>) {
        if place < NAMES && text.len() <= LONGEST {
            let mut name = Name { text: [0; LONGEST], len: text.len(), parent, child };
            short::copy(&mut name.text[..text.len()], text);
            self.0.resize(self.0.len().max(place + 1), None);
            self.0[place] = Some(name);
        }
    }
}
