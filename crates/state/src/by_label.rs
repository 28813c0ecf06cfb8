//! Sums of resources, kept apart by node label.

use std::collections::BTreeMap;

use triply_model::{Label, Resources};

use crate::always;

/// A label whose sum is zero is not listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ByLabel {
    /// Nearly everything is here, and so needs no allocation and no comparison of strings.
    unlabelled: Resources,
    labelled: BTreeMap<Label, Resources>,
}

impl ByLabel {
    pub fn get(&self, label: &str) -> Option<&Resources> {
        let sum = if label.is_empty() { &self.unlabelled } else { self.labelled.get(label)? };
        (!sum.is_zero()).then_some(sum)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Label, &Resources)> {
        self.get("").map(|sum| (Label::NONE, sum)).into_iter().chain(&self.labelled)
    }

    pub fn is_empty(&self) -> bool {
        self.unlabelled.is_zero() && self.labelled.is_empty()
    }

    pub fn total(&self) -> Resources {
        self.labelled.values().fold(self.unlabelled.clone(), |total, sum| &total + sum)
    }

    pub(crate) fn add(&mut self, label: &Label, size: &Resources) {
        self.change(label, |sum| *sum += size);
    }

    pub(crate) fn subtract(&mut self, label: &Label, size: &Resources) {
        self.change(label, |sum| {
            always!(size.fits_in(sum, true), "{size} is taken from {sum}, under label `{label}`");
            *sum -= size;
        });
    }

    fn change(&mut self, label: &Label, change: impl FnOnce(&mut Resources)) {
        if label.is_empty() {
            return change(&mut self.unlabelled);
        }
        let sum = self.labelled.entry(label.clone()).or_default();
        change(sum);
        if sum.is_zero() {
            self.labelled.remove(label);
        }
    }
}
