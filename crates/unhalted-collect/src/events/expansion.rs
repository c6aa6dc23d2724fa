//! Expands a formula of a table until it has only numbers and events that one core type can count.
//!
//! A name is a definition if the table has one, and otherwise an event. Of several definitions, the last one whose
//! events all exist is used. Braces are parentheses that also start a scope, whose events must be counted together.
//!
//! For example, with `retiring = {ops / (6 * cycles)}`, the formula `retiring * {microcode_ops / ops}` has the inputs
//! `ops` and `cycles` in one scope, and `microcode_ops` and `ops` in another.

use super::pmu::Pmu;
use super::{Catalog, Class, Encoding, Kind, explain_missing_pmu};
use std::iter::Peekable;
use unhalted_model::{Formula, Operation, Unavailable};

/// An event that a formula reads.
#[derive(Clone, Debug)]
pub struct Input {
    pub name: &'static str,
    pub scope: usize,
    /// Its encoding on the core type; `None` if it is not an event of the core.
    pub core_encoding: Option<Encoding>,
}

#[derive(Debug, Default)]
pub struct Expansion {
    /// Its event indices refer to `inputs`.
    pub formula: Formula,
    pub inputs: Vec<Input>,
}

type Tokens = Peekable<std::vec::IntoIter<&'static str>>;

/// Operators by precedence, lowest first.
const OPERATORS: [[(&str, Operation); 2]; 2] =
    [[("+", Operation::Add), ("-", Operation::Subtract)], [("*", Operation::Multiply), ("/", Operation::Divide)]];

/// Expands `text` for the core PMU `pmu`, which is `None` on a machine that has none.
pub fn expand_formula(catalog: &Catalog, pmu: Option<&Pmu>, text: &'static str) -> Result<Expansion, Unavailable> {
    let mut expander = Expander { catalog, pmu, output: Expansion::default(), scope_count: 1 };
    expander.expand_text(text, 0)?;
    Ok(expander.output)
}

/// Splits `text` at spaces and around brackets. Operators need spaces, because event names contain `-` and `/`.
fn split_tokens(text: &'static str) -> Tokens {
    let mut tokens = Vec::new();
    for piece in text.split_whitespace().flat_map(|word| word.split_inclusive(['(', ')', '{', '}'])) {
        let name = piece.trim_end_matches(['(', ')', '{', '}']);
        tokens.extend([name, &piece[name.len()..]].into_iter().filter(|token| !token.is_empty()));
    }
    tokens.into_iter().peekable()
}

struct Expander<'a> {
    catalog: &'a Catalog,
    pmu: Option<&'a Pmu>,
    output: Expansion,
    scope_count: usize,
}

impl Expander<'_> {
    fn expand_text(&mut self, text: &'static str, scope: usize) -> Result<(), Unavailable> {
        let mut tokens = split_tokens(text);
        self.expand_operands(&mut tokens, 0, scope)?;
        assert_eq!(tokens.next(), None, "malformed formula: {text}");
        Ok(())
    }

    /// Expands operands that are joined by the operators of one `precedence`.
    fn expand_operands(&mut self, tokens: &mut Tokens, precedence: usize, scope: usize) -> Result<(), Unavailable> {
        let Some(operators) = OPERATORS.get(precedence) else { return self.expand_value(tokens, scope) };
        self.expand_operands(tokens, precedence + 1, scope)?;
        while let Some((_, operation)) = operators.iter().find(|(symbol, _)| tokens.next_if_eq(symbol).is_some()) {
            self.expand_operands(tokens, precedence + 1, scope)?;
            self.output.formula.0.push(*operation);
        }
        Ok(())
    }

    fn expand_value(&mut self, tokens: &mut Tokens, scope: usize) -> Result<(), Unavailable> {
        match tokens.next().expect("a formula ends in an operator") {
            "(" => {
                self.expand_operands(tokens, 0, scope)?;
                assert_eq!(tokens.next(), Some(")"));
            }
            "{" => {
                self.scope_count += 1;
                self.expand_operands(tokens, 0, self.scope_count)?;
                assert_eq!(tokens.next(), Some("}"));
            }
            "seconds" => self.output.formula.0.push(Operation::Seconds),
            token => match token.parse() {
                Ok(number) => self.output.formula.0.push(Operation::Number(number)),
                Err(_) => self.expand_name(token, scope)?,
            },
        }
        Ok(())
    }

    fn expand_name(&mut self, name: &'static str, scope: usize) -> Result<(), Unavailable> {
        let operation_count = self.output.formula.0.len();
        let input_count = self.output.inputs.len();
        let mut first_reason = None;
        for text in self.catalog.get_table().iter_formulas(self.pmu, name) {
            let Err(reason) = self.expand_text(text, scope) else { return Ok(()) };
            first_reason.get_or_insert(reason);
            self.output.formula.0.truncate(operation_count);
            self.output.inputs.truncate(input_count);
        }
        first_reason.map_or_else(|| self.add_input(name, scope), Err)
    }

    fn add_input(&mut self, name: &'static str, scope: usize) -> Result<(), Unavailable> {
        let explain_missing_event = || match self.pmu {
            None => explain_missing_pmu(),
            Some(_) if self.catalog.get_table().model.is_none() => {
                Unavailable::from_reason(format!("this processor has no table of events, which {name} needs"))
            }
            Some(pmu) => Unavailable::from_reason(format!("the {} PMU has no event for {name}", pmu.name)),
        };
        let event = match name.strip_suffix('/').and_then(|name| name.split_once('/')) {
            Some((pmu, terms)) => self.catalog.resolve_pmu_event(pmu, terms).ok(),
            None => self.catalog.resolve_builtin_name(name).ok().flatten(),
        };
        let event = event.ok_or_else(explain_missing_event)?;
        if let Kind::Missing(reason) = event.kind {
            return Err(reason);
        }
        let mut core_encoding = None;
        if event.encodings().iter().any(|encoding| encoding.class == Class::Core) {
            let is_on_pmu = |encoding: &&Encoding| self.pmu.is_some_and(|pmu| pmu.name == encoding.pmu);
            core_encoding = Some(event.encodings().iter().find(is_on_pmu).ok_or_else(explain_missing_event)?.clone());
        }
        let inputs = &mut self.output.inputs;
        let index = inputs.iter().position(|input| (input.name, input.scope) == (name, scope)).unwrap_or_else(|| {
            inputs.push(Input { name, scope, core_encoding });
            inputs.len() - 1
        });
        self.output.formula.0.push(Operation::Count(index));
        Ok(())
    }
}
