//! What each partition of the input must come to, without end. Each item has the offset that it stems from.

use std::iter;

use crate::input::{ACCOUNTS, FARTHEST_REPEAT, FIRST_TIME, Flaw, Order, Seed, TTL, WINDOW};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub time: i64,
    pub id: i64,
    pub account: i64,
    pub amount: i64,
    pub total: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub orders: i64,
    pub amounts: i64,
    pub totals: i64,
}

fn orders(seed: Seed, partition: usize) -> impl Iterator<Item = Order> {
    (0..).map(move |offset| Order::at(seed, partition, offset))
}

/// The orders that are sound and no duplicates, with their accounts' totals.
pub fn rows(seed: Seed, partition: usize) -> impl Iterator<Item = (u64, Row)> {
    // An id and its expiry. Two ids that share a place are too far apart to be repeated both.
    let (mut seen, mut totals) = (vec![(0, 0); FARTHEST_REPEAT as usize], vec![0; ACCOUNTS]);
    orders(seed, partition).filter(|order| order.flaw.is_none()).filter_map(move |order| {
        let Order { offset, id, account, amount, .. } = order;
        let place = &mut seen[(id % FARTHEST_REPEAT) as usize];
        if place.0 == id && offset < place.1 {
            return None;
        }
        *place = (id, offset + TTL);
        totals[account] += amount;
        let time = (FIRST_TIME + offset) as i64;
        Some((offset, Row { time, id: id as i64, account: account as i64, amount, total: totals[account] }))
    })
}

/// By the offset at which each starts.
pub fn windows(seed: Seed, partition: usize) -> impl Iterator<Item = (u64, Sums)> {
    let mut rows = rows(seed, partition).peekable();
    (0..).step_by(WINDOW as usize).map(move |start| {
        let own = iter::from_fn(|| rows.next_if(|(offset, _)| *offset < start + WINDOW));
        let add = |Sums { orders, amounts, totals }, (_, row): (u64, Row)| Sums {
            orders: orders + 1,
            amounts: amounts + row.amount,
            totals: totals + row.total,
        };
        (start, own.fold(Sums::default(), add))
    })
}

/// With their original bytes.
pub fn dead_letters(seed: Seed, partition: usize, flaw: Flaw) -> impl Iterator<Item = (u64, String)> {
    orders(seed, partition).filter(move |order| order.flaw == Some(flaw)).map(|order| (order.offset, order.text()))
}
