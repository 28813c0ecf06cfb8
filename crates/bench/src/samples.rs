//! Measures that are taken once in each round.

use crate::Figure;

/// One contender's results: each measure, with its unit and a sample from each round.
#[derive(Default)]
pub struct Samples(Vec<(String, &'static str, Vec<f64>)>);

impl Samples {
    pub fn add(&mut self, measure: String, unit: &'static str, value: f64) {
        eprintln!("    {}", Figure::new(&measure, value, unit));
        match self.0.iter_mut().find(|(name, ..)| *name == measure) {
            Some((.., runs)) => runs.push(value),
            None => self.0.push((measure, unit, vec![value])),
        }
    }

    pub fn median(&self, measure: &str) -> f64 {
        let found = self.0.iter().find(|(name, ..)| name == measure);
        found.map_or(f64::NAN, |(_, unit, runs)| Figure::median(measure, runs, unit).value)
    }

    pub fn figures(&self, contender: &str) -> impl Iterator<Item = Figure> {
        self.0.iter().map(move |(measure, unit, runs)| {
            Figure::median(format!("{contender}: {measure}"), runs, unit)
        })
    }
}
