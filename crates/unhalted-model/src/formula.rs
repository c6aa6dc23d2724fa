//! Arithmetic on counts, in postfix form: `100 * a / b` is `100, a, multiply, b, divide`.

use crate::Nanos;
use serde::{Deserialize, Serialize};

/// One step of a [`Formula`]: it pushes a value, or replaces the top two values by one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Number(f64),
    /// The value of the event at this index, in the event's unit.
    Count(usize),
    /// The elapsed time.
    Seconds,
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Formula(pub Vec<Operation>);

impl Formula {
    /// Returns `None` if a count is unknown, a divisor is 0, or the formula is malformed, as one from a file can be.
    pub fn evaluate(&self, get_count: impl Fn(usize) -> Option<f64>, elapsed: Nanos) -> Option<f64> {
        let mut stack = Vec::new();
        for operation in &self.0 {
            let mut apply = |operator: fn(f64, f64) -> f64| {
                let right = stack.pop()?;
                Some(operator(stack.pop()?, right))
            };
            let value = match *operation {
                Operation::Number(number) => number,
                Operation::Count(event) => get_count(event)?,
                Operation::Seconds => elapsed.0 as f64 / 1e9,
                Operation::Add => apply(|left, right| left + right)?,
                Operation::Subtract => apply(|left, right| left - right)?,
                Operation::Multiply => apply(|left, right| left * right)?,
                Operation::Divide => apply(|left, right| left / right)?,
            };
            stack.push(value.is_finite().then_some(value)?);
        }
        stack.pop().filter(|_| stack.is_empty())
    }

    /// Evaluates a metric. None is negative, but a difference of counts from different times can be, and becomes 0.
    pub fn evaluate_metric(&self, get_count: impl Fn(usize) -> Option<f64>, elapsed: Nanos) -> Option<f64> {
        self.evaluate(get_count, elapsed).map(|value| value.max(0.0))
    }

    /// Iterates over the indices of the events that it reads, with repetitions.
    pub fn iter_events(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|operation| if let Operation::Count(event) = operation { Some(*event) } else { None })
    }

    /// Replaces each event index by the result of `map_index`.
    pub fn map_events(&mut self, mut map_index: impl FnMut(usize) -> usize) {
        for operation in &mut self.0 {
            if let Operation::Count(event) = operation {
                *event = map_index(*event);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::*;

    fn evaluate(operations: &[Operation]) -> Option<f64> {
        Formula(operations.to_vec()).evaluate(|event| [6.0, 0.0].get(event).copied(), Nanos::from_millis(500))
    }

    #[test]
    fn operands_keep_their_order() {
        assert_eq!(evaluate(&[Count(0), Number(2.0), Subtract, Seconds, Divide]), Some(8.0));
    }

    #[test]
    fn undefined_result_is_unknown() {
        assert_eq!(evaluate(&[Number(1.0), Count(0), Count(1), Divide, Divide]), None);
        assert_eq!(evaluate(&[Count(2)]), None);
        assert_eq!(evaluate(&[Count(0), Add]), None);
        assert_eq!(evaluate(&[Count(0), Count(0)]), None);
    }
}
