//! Limits the memory that decoding a chunk takes. A few encoded bytes can expand to a list item of hundreds.

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use std::cell::Cell;
use std::marker::PhantomData;

const MAX_BYTES: usize = 128 << 20;
/// An allowance for the heap allocations of each item.
const HEAP_BYTES_PER_ITEM: usize = 32;

thread_local! {
    static REMAINING_BYTES: Cell<usize> = const { Cell::new(MAX_BYTES) };
}

/// Starts a new budget, which all following calls of [`deserialize_list`] on this thread share.
pub fn reset_budget() {
    REMAINING_BYTES.set(MAX_BYTES);
}

/// Deserializes a list, and fails if it exceeds the budget. It is for `#[serde(deserialize_with)]`.
pub fn deserialize_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(ListVisitor(PhantomData))
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut list = Vec::with_capacity(items.size_hint().unwrap_or(0).min(1_024));
        while let Some(item) = items.next_element()? {
            let remaining_bytes = REMAINING_BYTES.get().checked_sub(size_of::<T>() + HEAP_BYTES_PER_ITEM);
            REMAINING_BYTES.set(remaining_bytes.ok_or_else(|| A::Error::custom("too many items"))?);
            list.push(item);
        }
        Ok(list)
    }
}
