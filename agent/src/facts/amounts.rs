//! Sums of resource quantities.

use std::collections::BTreeMap;

use towline_common::model::quantity::Quantity;

/// Quantities as Kubernetes writes them, by resource name.
pub(super) type QuantityMap = BTreeMap<String, String>;

/// In thousandths, by resource name.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Amounts(pub(super) BTreeMap<String, i128>);

impl Amounts {
    /// What is not a quantity is left out.
    pub(super) fn read(written: &QuantityMap) -> Self {
        let amounts = written.iter().filter_map(|(name, text)| {
            let quantity = Quantity::parse(text)?;
            Some((name.clone(), quantity.milli))
        });
        Self(amounts.collect())
    }

    pub(super) fn combine(&mut self, other: &Self, how: impl Fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            *own = how(*own, *amount);
        }
    }

    pub(super) fn add(&mut self, other: &Self, times: usize) {
        self.combine(other, |own, more| own + more * times as i128);
    }

    pub(super) fn write(self) -> QuantityMap {
        self.0
            .into_iter()
            .map(|(name, milli)| (name, Quantity { milli }.to_string()))
            .collect()
    }
}
