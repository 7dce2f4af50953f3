//! A topic's values come in a few layouts: the same names, in the same order, with the same spacing. What stands
//! between two values then takes one comparison, whereas parsing it is a chain of steps that each wait for the last.

use weir_wit::short;

use super::{
    Tree,
    scanner::{Result, Scanner},
};

/// These bound what values that have no regular layout can cost.
const MOST_STEPS: usize = 4096;
const MOST_LESSONS: usize = 64;
const MOST_ALTERNATIVES: usize = 8;
/// Layouts are given up once so many more values have missed them than fitted.
const PATIENCE: isize = 16;

/// The layouts of earlier values, with their common beginnings shared. It only saves time: any gives the same result.
#[derive(Default)]
pub struct Habits<'t> {
    /// For each tree that values were read for, the first step.
    roots: Vec<(&'t Tree, Option<usize>)>,
    steps: Vec<Step<'t>>,
    lessons: usize,
    /// Misses less fits.
    doubt: isize,
}

struct Step<'t> {
    /// Such as `,"shipping":{"zip":`.
    text: Box<[u8]>,
    /// Its first 16 bytes, and their mask.
    start: (u128, u128),
    /// None at the end.
    value: Option<Place<'t>>,
    next: Option<usize>,
    /// The step to try if the text differs.
    alternative: Option<usize>,
}

/// Of a value that a layout leaves open.
#[derive(Clone, Copy)]
pub(super) struct Place<'t> {
    /// What is wanted of it.
    pub tree: Option<&'t Tree>,
    pub depth: usize,
}

impl<'t> Step<'t> {
    fn new(text: &[u8], value: Option<Place<'t>>) -> Self {
        let word = |bytes: &[u8]| u128::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        let start = (word(text), word(&[0xff; 16][..text.len().min(16)]));
        Self { text: text.into(), start, value, next: None, alternative: None }
    }

    #[inline(always)]
    fn begins(&self, text: &[u8]) -> bool {
        match text.first_chunk() {
            Some(&start) if self.text.len() <= 16 => u128::from_le_bytes(start) & self.start.1 == self.start.0,
            _ => text.get(..self.text.len()).is_some_and(|start| short::equal(start, &self.text)),
        }
    }
}

impl<'t> Habits<'t> {
    /// Passes the text if it has a known layout, leaving each open value to `value`. Otherwise it stops anywhere,
    /// having read only what a full parse would begin with.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        root: &Tree,
        scanner: &mut Scanner,
        mut value: impl FnMut(&mut Scanner, Place<'t>) -> Result<()>,
    ) -> Result<bool> {
        let known = self.roots.iter().find(|(known, _)| std::ptr::eq(*known, root) && self.doubt < PATIENCE);
        let mut candidate = known.and_then(|(_, first)| *first);
        while let Some(step) = candidate.map(|index| &self.steps[index]) {
            if !step.begins(scanner.rest()) {
                candidate = step.alternative;
                continue;
            }
            scanner.at += step.text.len();
            let Some(place) = step.value else {
                self.doubt -= 1;
                return Ok(true);
            };
            value(scanner, place)?;
            candidate = step.next;
        }
        self.doubt += 1;
        Ok(false)
    }

    /// Notes the layout of a valid text.
    pub(super) fn learn(&mut self, root: &'t Tree, text: &[u8]) {
        if self.doubt < PATIENCE && self.lessons < MOST_LESSONS && root.column.is_none() {
            self.lessons += 1;
            Layout::of(root, text).and_then(|layout| self.add(root, layout));
        }
    }

    /// None if a limit cut it short, which leaves steps that lead to no end.
    fn add(&mut self, root: &'t Tree, layout: Layout<'_, 't>) -> Option<()> {
        let own = self.roots.iter().position(|(known, _)| std::ptr::eq(*known, root)).unwrap_or_else(|| {
            self.roots.push((root, None));
            self.roots.len() - 1
        });
        let mut previous: Option<usize> = None;
        for (text, value) in layout.steps {
            let first = previous.map_or(self.roots[own].1, |previous| self.steps[previous].next);
            let alternatives = || std::iter::successors(first, |&index| self.steps[index].alternative);
            if let Some(same) = alternatives().find(|&index| *self.steps[index].text == *text) {
                previous = Some(same);
                continue;
            }
            if alternatives().count() == MOST_ALTERNATIVES || self.steps.len() == MOST_STEPS {
                return None;
            }
            let (last, new) = (alternatives().last(), Some(self.steps.len()));
            match (last, previous) {
                (Some(last), _) => self.steps[last].alternative = new,
                (None, Some(previous)) => self.steps[previous].next = new,
                (None, None) => self.roots[own].1 = new,
            }
            self.steps.push(Step::new(text, value));
            previous = new;
        }
        Some(())
    }
}

/// One text, cut at its open values: all but the objects that are not wanted whole.
struct Layout<'a, 't> {
    steps: Vec<(&'a [u8], Option<Place<'t>>)>,
    /// The text after the last open value.
    rest: &'a [u8],
    wanted: Vec<&'t Tree>,
}

impl<'a, 't> Layout<'a, 't> {
    /// None if a wanted name is repeated, since then the later one must undo the earlier.
    fn of(root: &'t Tree, text: &'a [u8]) -> Option<Self> {
        let mut layout = Self { steps: Vec::new(), rest: text, wanted: Vec::new() };
        layout.walk(&mut Scanner::new(text).ok()?, Place { tree: Some(root), depth: 0 }).ok()?;
        layout.steps.push((layout.rest, None));
        layout.wanted.sort_by_key(|&tree| std::ptr::from_ref(tree));
        layout.wanted.is_sorted_by(|a, b| !std::ptr::eq(*a, *b)).then_some(layout)
    }

    fn walk(&mut self, scanner: &mut Scanner<'a>, place: Place<'t>) -> Result<()> {
        self.wanted.extend(place.tree);
        if scanner.peek() == b'{'
            && place.tree.is_none_or(|tree| tree.column.is_none())
            && self.steps.len() < MOST_STEPS
        {
            return scanner.object(|scanner, _, name| {
                self.walk(scanner, Place { tree: place.tree.and_then(|tree| tree.child(name)), depth: place.depth + 1 })
            });
        }
        self.steps.push((&self.rest[..self.rest.len() - scanner.rest().len()], Some(place)));
        scanner.value(place.depth)?;
        self.rest = scanner.rest();
        Ok(())
    }
}
