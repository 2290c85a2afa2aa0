//! The little language in which a probe set says what to read, such as `int *(arg6 + 8)`.

use std::collections::BTreeMap;
use std::iter::Peekable;

use bprof_recording::ValueNames;
use serde::Deserialize;
use toml::Spanned;

use crate::bpf::types::{self, operand_source, operand_width, rank_range, value_type};

const MAX_VALUES: usize = types::limits::MAX_VALUES.0 as usize;
const MAX_ARGUMENTS: u8 = 32;
const REGISTER_ARGUMENTS: u8 = types::limits::REGISTER_ARGUMENTS.0 as u8;

/// Expressions by the names of their values.
pub(super) type Values = BTreeMap<String, Spanned<String>>;

/// What is wrong, and at which byte of the file.
pub(super) type Mistake = (usize, String);

/// Values to read for each item of the call's arrays.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Items {
    count: Spanned<String>,
    /// A pointer. Nothing is read if it is 0 or 1, as MPI_STATUSES_IGNORE is.
    unless_null: Option<Spanned<String>>,
    values: Values,
}

/// What to read at an entry or an exit, in the form that the BPF program takes.
#[derive(Clone, Default)]
pub(super) struct Reading {
    pub(super) program: types::reading,
    pub(super) names: ValueNames,
}

impl Reading {
    /// `word` gives what a `$word` stands for.
    pub(super) fn compile(
        values: &Values,
        items: Option<&Items>,
        is_exit: bool,
        word: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Mistake> {
        let parse = |text: &Spanned<String>| {
            let value = expand(text.get_ref(), word).and_then(|words| {
                Parser { words: words.iter().map(String::as_str).peekable() }.value()
            });
            let is_result = |value: &types::value| {
                value.operand.source == operand_source::SOURCE_RESULT.0 as u8
            };
            let value = value.and_then(|value| {
                if is_result(&value) && !is_exit {
                    Err("there is no result yet at the entry".into())
                } else {
                    Ok(value)
                }
            });
            value.map_err(|problem| {
                (text.span().start, format!("in \"{:.200}\", {problem:.200}", text.get_ref()))
            })
        };
        // A plain number costs nothing at run time.
        let constant =
            |text: &Spanned<String>| expand(text.get_ref(), word).ok()?.join(" ").parse().ok();
        let mut values = without_conditions(values, word)?;
        let item_values = items.map(|items| without_conditions(&items.values, word)).transpose()?;
        let constants =
            values.iter().filter_map(|(name, text)| Some((name.clone(), constant(text)?)));
        let constants = constants.collect();
        values.retain(|_, text| constant(text).is_none());
        let item_values = item_values.iter().flatten();
        let all: Vec<_> =
            values.values().chain(item_values.clone().map(|(_, text)| text)).collect();
        if let Some(extra) = all.get(MAX_VALUES) {
            return Err((
                extra.span().start,
                format!("an entry or an exit can have {MAX_VALUES} values at most"),
            ));
        }
        let mut program = types::reading {
            count: values.len() as u16,
            item_count: (all.len() - values.len()) as u16,
            ..Default::default()
        };
        for (slot, text) in program.values.iter_mut().zip(all) {
            *slot = parse(text)?;
        }
        let unknown = Spanned::new(0..0, "unknown".to_owned());
        program.items = parse(items.map_or(&unknown, |items| &items.count))?.operand;
        program.items_if =
            parse(items.and_then(|items| items.unless_null.as_ref()).unwrap_or(&unknown))?.operand;
        let kinds = [
            value_type::VALUE_CODE,
            value_type::VALUE_REGION,
            value_type::VALUE_TASK,
            value_type::VALUE_STACK,
            value_type::VALUE_SYMBOL,
        ];
        let named =
            values.keys().chain(item_values.clone().map(|(name, _)| name)).zip(&program.values);
        let stacks = named
            .filter(|(_, value)| kinds.contains(&value_type(value.r#type)))
            .map(|(name, _)| name.clone())
            .collect();
        let names = ValueNames {
            stacks,
            values: values.keys().cloned().collect(),
            items: item_values.map(|(name, _)| name.clone()).collect(),
            constants,
        };
        Ok(Self { program, names })
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.program.count + self.program.item_count)
    }

    /// The numbers of the arguments that it needs from registers.
    pub(super) fn register_arguments(&self) -> impl Iterator<Item = usize> {
        let operands =
            self.values().flat_map(|value| [value.operand, value.communicator, value.datatypes]);
        let sources = operands
            .chain([self.program.items, self.program.items_if])
            .map(|operand| operand.source);
        sources.filter(|&source| source < REGISTER_ARGUMENTS).map(usize::from)
    }

    pub(super) fn has(&self, kind: value_type) -> bool {
        self.values().any(|value| value.r#type == kind.0)
    }

    fn values(&self) -> impl Iterator<Item = &types::value> {
        self.program.values[..self.len()].iter()
    }
}

/// The values that do not end in `if 0`, each without its `if`.
fn without_conditions(
    values: &Values,
    word: &dyn Fn(&str) -> Option<String>,
) -> Result<Values, Mistake> {
    let mut kept = Values::new();
    for (name, text) in values {
        let (value, condition) = text.get_ref().split_once(" if ").unwrap_or((text.get_ref(), "1"));
        let mistake = |problem: &str| {
            (text.span().start, format!("in \"{:.200}\", {problem:.200}", text.get_ref()))
        };
        match expand(condition, word).map_err(|problem| mistake(&problem))?.concat().as_str() {
            "0" => {}
            "1" => drop(kept.insert(name.clone(), Spanned::new(text.span(), value.to_owned()))),
            _ => return Err(mistake("expected 0 or 1 after `if`")),
        }
    }
    Ok(kept)
}

/// Splits an expression into words and signs, and replaces each `$word`. If any of those stands
/// for `unknown`, so does the whole.
fn expand(text: &str, word: &dyn Fn(&str) -> Option<String>) -> Result<Vec<String>, String> {
    let spaced = ['*', '(', ')', '+']
        .iter()
        .fold(text.to_owned(), |text, sign| text.replace(*sign, &format!(" {sign} ")));
    let mut is_unknown = false;
    let replace = |token: &str| match token.strip_prefix('$') {
        Some(name) => word(name)
            .inspect(|meaning| is_unknown |= meaning == "unknown")
            .ok_or_else(|| format!("no [[define]] gives `{name}`")),
        None => Ok(token.to_owned()),
    };
    let words = spaced.split_whitespace().map(replace).collect::<Result<_, _>>()?;
    Ok(if is_unknown { vec!["unknown".to_owned()] } else { words })
}

struct Parser<'a, I: Iterator<Item = &'a str>> {
    words: Peekable<I>,
}

impl<'a, I: Iterator<Item = &'a str>> Parser<'a, I> {
    fn value(mut self) -> Result<types::value, String> {
        let kinds = [
            ("caller", value_type::VALUE_CODE),
            ("code", value_type::VALUE_CODE),
            ("stack", value_type::VALUE_STACK),
            ("symbol", value_type::VALUE_SYMBOL),
            ("text", value_type::VALUE_TEXT),
            ("named", value_type::VALUE_NAMED),
            ("region", value_type::VALUE_REGION),
            ("task", value_type::VALUE_TASK),
            ("file", value_type::VALUE_FILE),
            ("datatype", value_type::VALUE_DATATYPE),
            ("communicator", value_type::VALUE_COMMUNICATOR),
            ("freed_datatype", value_type::VALUE_FREED_DATATYPE),
            ("freed_communicator", value_type::VALUE_FREED_COMMUNICATOR),
            ("startup", value_type::VALUE_STARTUP),
            ("shutdown", value_type::VALUE_SHUTDOWN),
            ("sum", value_type::VALUE_SUM),
            ("own", value_type::VALUE_OWN),
        ];
        let (word, kind) = kinds
            .into_iter()
            .find(|(word, _)| self.takes(word))
            .unwrap_or(("", value_type::VALUE_PLAIN));
        let whole = |source: operand_source| types::operand {
            source: source.0 as u8,
            width: operand_width::WIDTH_LONG.0 as u8,
            ..Default::default()
        };
        let mut value = types::value {
            operand: whole(operand_source::SOURCE_NONE),
            communicator: whole(operand_source::SOURCE_NONE),
            datatypes: whole(operand_source::SOURCE_NONE),
            r#type: kind.0,
            range: rank_range::RANGE_PEERS,
        };
        if matches!(word, "caller" | "stack" | "startup" | "shutdown") {
            value.operand = whole(operand_source::SOURCE_RETURN_ADDRESS);
        } else if !self.takes("unknown") {
            value.operand = self.operand()?;
        }
        if word == "sum" && self.takes("times") {
            self.expect("datatype")?;
            value.datatypes = self.operand()?;
        }
        if matches!(word, "sum" | "own") {
            self.expect("over")?;
            let ranges = [
                ("local", rank_range::RANGE_LOCAL),
                ("remote", rank_range::RANGE_REMOTE),
                ("neighbours", rank_range::RANGE_NEIGHBOURS),
            ];
            let range = ranges.into_iter().find(|(name, _)| word == "sum" && self.takes(name));
            value.range = range.map_or(value.range, |(_, range)| range);
            value.communicator = self.operand()?;
        }
        self.words.next().map_or(Ok(value), |extra| Err(format!("`{extra}` is one word too many")))
    }

    fn operand(&mut self) -> Result<types::operand, String> {
        let widths = [
            ("int", operand_width::WIDTH_INT),
            ("uint", operand_width::WIDTH_UINT),
            ("high", operand_width::WIDTH_HIGH),
            ("long", operand_width::WIDTH_LONG),
        ];
        let width = widths.into_iter().find(|(word, _)| self.takes(word));
        let (_, width) = width.ok_or_else(|| self.expected("int, uint, high or long"))?;
        let is_indirect = self.takes("*");
        let is_sum = is_indirect && self.takes("(");
        let mut operand = types::operand {
            source: self.source()?,
            width: width.0 as u8,
            is_indirect: is_indirect.into(),
            ..Default::default()
        };
        while is_sum && !self.takes(")") {
            self.expect("+")?;
            let number = self.words.peek().and_then(|word| word.parse::<i32>().ok());
            let number = number.ok_or_else(|| self.expected("a number"))?;
            self.words.next();
            if self.takes("*") {
                self.expect("i")?;
                operand.stride =
                    number.try_into().map_err(|_| "an item can have 255 bytes at most")?;
            } else {
                operand.offset = operand.offset.saturating_add(number);
            }
        }
        Ok(operand)
    }

    fn source(&mut self) -> Result<u8, String> {
        if self.takes("result") {
            return Ok(operand_source::SOURCE_RESULT.0 as u8);
        }
        if self.takes("r11") {
            return Ok(operand_source::SOURCE_R11.0 as u8);
        }
        let number = self.words.peek().and_then(|word| word.strip_prefix("arg")?.parse().ok());
        let number = number
            .filter(|&number| number < MAX_ARGUMENTS)
            .ok_or_else(|| self.expected("arg0 to arg31, or result"))?;
        self.words.next();
        Ok(number)
    }

    fn takes(&mut self, word: &str) -> bool {
        self.words.next_if_eq(&word).is_some()
    }

    fn expect(&mut self, word: &str) -> Result<(), String> {
        if self.takes(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn expected(&mut self, what: &str) -> String {
        format!(
            "expected {what} {}",
            self.words.peek().map_or("at the end".into(), |word| format!("in place of `{word}`"))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile(text: &str) -> Result<types::value, Mistake> {
        let values = Values::from([("x".into(), Spanned::new(0..0, text.into()))]);
        Reading::compile(&values, None, false, &|word| (word == "size").then(|| "24".into()))
            .map(|reading| reading.program.values[0])
    }

    #[test]
    fn an_item_of_an_array_has_an_offset_and_a_stride() {
        let types::operand { source, is_indirect, stride, offset, .. } =
            compile("int *(arg7+8 + $size*i)").unwrap().operand;
        assert_eq!((source, is_indirect, stride, offset), (7, 1, 24, 8));
    }

    #[test]
    fn a_word_can_leave_a_value_out_or_make_it_unknown() {
        let texts = [("a", "int arg1 if $no"), ("b", "int *(arg1 + $place) if 1"), ("c", "7 if 1")];
        let values = texts.map(|(name, text)| (name.into(), Spanned::new(0..0, text.into())));
        let word = |word: &str| Some(if word == "no" { "0" } else { "unknown" }.into());
        let Reading { program, names } =
            Reading::compile(&values.into(), None, false, &word).unwrap();
        assert_eq!((names.values, names.constants["c"]), (vec!["b".to_owned()], 7));
        assert_eq!(program.values[0].operand.source, operand_source::SOURCE_NONE.0 as u8);
    }

    #[test]
    fn a_mistake_says_what_was_expected() {
        for (text, problem) in [
            ("arg1", "expected int, uint, high or long in place of `arg1`"),
            ("int arg99", "expected arg0 to arg31"),
            ("int *(arg1 + 4", "expected `+` at the end"),
            ("int result", "no result yet"),
            ("int arg1 if $size", "expected 0 or 1 after `if`"),
            ("$nothing arg1", "no [[define]] gives `nothing`"),
        ] {
            assert!(compile(text).unwrap_err().1.contains(problem), "{text}");
        }
    }
}
