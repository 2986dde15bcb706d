//! The data in a Python file, read without running it.
//!
//! It takes assignments of literals, earlier names, arithmetic, `range` and the wrappers that NumPy prints.

use std::collections::HashMap;

use spikecube_model::MAX_CHANNELS;

use crate::{Error, Result, files::excerpt};

/// The most values that a file may make. Names and ranges let a short text stand for very many.
const MAX_VALUES: usize = 4 << 20;

const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    None,
    Number(f64),
    Text(String),
    /// Also a tuple, a range or an array.
    List(Vec<Value>),
    Dict(Vec<(Value, Value)>),
}

impl Value {
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Dict(entries) = self else { return None };
        entries.iter().rev().find(|(key, _)| matches!(key, Self::Text(key) if key == name)).map(|entry| &entry.1)
    }

    pub fn numbers(&self) -> Option<Vec<f64>> {
        let Self::List(items) = self else { return None };
        items.iter().map(|item| if let Self::Number(number) = item { Some(*number) } else { None }).collect()
    }

    /// The values in it, and how deep they nest.
    fn size(&self) -> (usize, usize) {
        let add = |(count, depth): (usize, usize), item: &Self| {
            let inner = item.size();
            (count + inner.0, depth.max(inner.1 + 1))
        };
        match self {
            Self::Text(text) => (1 + text.len(), 0),
            Self::List(items) => items.iter().fold((1, 0), add),
            Self::Dict(entries) => entries.iter().flat_map(|(key, value)| [key, value]).fold((1, 0), add),
            _ => (1, 0),
        }
    }
}

/// The value of each name that `text` assigns.
pub(super) fn assignments(text: &str) -> Result<HashMap<&str, Value>> {
    let mut parser = Parser { text, rest: text, names: HashMap::new(), values: 0, depth: 0, arrays: false };
    while let Some(next) = parser.peek() {
        if next == '\'' || next == '"' {
            parser.string(next)?;
        } else if !parser.eat(";") {
            let start = parser.rest;
            match parser.word() {
                "import" | "from" => parser.skip_line(),
                name if !name.is_empty() && parser.eat("=") => {
                    let value = parser.sum()?;
                    parser.names.insert(name, value);
                }
                _ => return Err(parser.code(start)),
            }
        }
    }
    Ok(parser.names)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    names: HashMap<&'a str, Value>,
    values: usize,
    depth: usize,
    /// Whether a NumPy array has been made.
    arrays: bool,
}

impl<'a> Parser<'a> {
    fn error(&self, problem: impl std::fmt::Display) -> Error {
        let read = self.text[..self.text.len() - self.rest.len()].replace("\r\n", "\n");
        Error::invalid(format!("line {}: {problem}", 1 + read.matches(['\n', '\r']).count()))
    }

    /// The error for what is not data, from `start` on.
    fn code(&mut self, start: &'a str) -> Error {
        self.rest = start;
        match start.trim_start().split(['\n', '\r']).next().filter(|line| !line.is_empty()) {
            None => self.error("the file ends too soon: is it cut short?"),
            Some(line) => self.error(format!(
                "{} is a typing error or code, and a .prb file is never run: write the values out",
                excerpt(line)
            )),
        }
    }

    fn spend(&mut self, values: usize, depth: usize) -> Result<()> {
        self.values += values;
        if self.values > MAX_VALUES || self.depth + depth > MAX_DEPTH {
            return Err(self.error(format!("over {MAX_VALUES} values, or {MAX_DEPTH} levels of them, are not read")));
        }
        Ok(())
    }

    fn skip_line(&mut self) {
        self.rest = self.rest.trim_start_matches(|character| character != '\n' && character != '\r');
    }

    /// The next character that is neither space nor comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\\' || c == '\x1a');
            if !self.rest.starts_with('#') {
                return self.rest.chars().next();
            }
            self.skip_line();
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.code(self.rest)) }
    }

    /// A name with its dots, or a number with its exponent.
    fn word(&mut self) -> &'a str {
        let numeric = self.peek().is_some_and(|first| first.is_ascii_digit() || first == '.');
        let mut previous = ' ';
        let end = self.rest.find(|character: char| {
            let sign = numeric && matches!(previous, 'e' | 'E') && matches!(character, '+' | '-');
            previous = character;
            !(character.is_alphanumeric() || character == '_' || character == '.' || sign)
        });
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    fn string(&mut self, quote: char) -> Result<Value> {
        let triple = quote.to_string().repeat(3);
        let fence = if self.rest.starts_with(&triple) { &triple[..] } else { &triple[..1] };
        let body = &self.rest[fence.len()..];
        let mut escaped = false;
        let end = body.char_indices().find(|&(at, character)| {
            let closes = !escaped && body[at..].starts_with(fence);
            escaped = !escaped && character == '\\';
            closes
        });
        let (end, _) = end.ok_or_else(|| self.error("a quote is never closed: is the file cut short?"))?;
        self.rest = &body[end + fence.len()..];
        Ok(Value::Text(body[..end].into()))
    }

    fn sum(&mut self) -> Result<Value> {
        self.chain(&["+", "-"], |parser| parser.chain(&["*", "//", "/", "%"], Self::operand))
    }

    /// Operands with operators of one precedence between them.
    fn chain(&mut self, operators: &[&str], operand: fn(&mut Self) -> Result<Value>) -> Result<Value> {
        self.peek();
        let start = self.rest;
        let mut left = operand(self)?;
        while let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) {
            left = match (left, operator, operand(self)?) {
                (Value::Number(a), _, Value::Number(b)) => Value::Number(match operator {
                    "+" => a + b,
                    "-" => a - b,
                    "*" => a * b,
                    "/" => a / b,
                    "//" => (a / b).floor(),
                    _ => a - b * (a / b).floor(),
                }),
                // A sum with a NumPy array in it would add the values, not join the lists.
                (Value::List(mut a), "+", Value::List(b)) if !self.arrays => {
                    a.extend(b);
                    Value::List(a)
                }
                _ => return Err(self.code(start)),
            };
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Value> {
        self.depth += 1;
        self.spend(1, 0)?;
        let next = self.peek();
        let start = self.rest;
        let value = if let Some(quote @ ('\'' | '"')) = next {
            self.string(quote)?
        } else if self.eat("-") || self.eat("+") {
            let Value::Number(number) = self.operand()? else { return Err(self.code(start)) };
            Value::Number(if next == Some('-') { -number } else { number })
        } else if self.eat("[") {
            Value::List(self.items("]", Self::sum)?.0)
        } else if self.eat("(") {
            match self.items(")", Self::sum)? {
                (mut items, false) if items.len() == 1 => items.remove(0),
                (items, _) => Value::List(items),
            }
        } else if self.eat("{") {
            Value::Dict(self.items("}", |parser| parser.entry(":", Self::sum))?.0)
        } else {
            self.named(start)?
        };
        self.depth -= 1;
        Ok(value)
    }

    /// Items up to `close`, and whether a comma followed the last.
    fn items<T>(&mut self, close: &str, item: fn(&mut Self) -> Result<T>) -> Result<(Vec<T>, bool)> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                return self.expect(close).map(|()| (items, false));
            }
        }
        Ok((items, true))
    }

    fn entry(&mut self, between: &str, key: fn(&mut Self) -> Result<Value>) -> Result<(Value, Value)> {
        let key = key(self)?;
        self.expect(between)?;
        Ok((key, self.sum()?))
    }

    /// A number, a name or a call.
    fn named(&mut self, start: &'a str) -> Result<Value> {
        let word = self.word();
        if word.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            // Python 2 printed an L after a long integer.
            return word
                .trim_end_matches('L')
                .replace('_', "")
                .parse()
                .map(Value::Number)
                .map_err(|_| self.code(start));
        }
        if let Some((values, depth)) = self.names.get(word).map(Value::size) {
            self.spend(values, depth)?;
            return Ok(self.names[word].clone());
        }
        self.arrays |= word.ends_with("array") || word.ends_with("arange");
        match word.trim_start_matches("np.").trim_start_matches("numpy.") {
            "None" => Ok(Value::None),
            "True" | "False" => Ok(Value::Number(f64::from(word == "True"))),
            "u" | "r" if self.rest.starts_with(['\'', '"']) => self.operand(),
            "dict" if self.eat("(") => {
                let keyword = |parser: &mut Self| parser.entry("=", |parser| Ok(Value::Text(parser.word().into())));
                Ok(Value::Dict(self.items(")", keyword)?.0))
            }
            "range" | "xrange" | "arange" if self.eat("(") => {
                match Value::List(self.items(")", Self::sum)?.0).numbers().as_deref() {
                    Some(&[end]) => self.range(0.0, end, 1.0),
                    Some(&[first, end]) => self.range(first, end, 1.0),
                    Some(&[first, end, step]) if step != 0.0 => self.range(first, end, step),
                    _ => Err(self.code(start)),
                }
            }
            "list" | "tuple" | "array" | "float" | "float32" | "float64" | "int32" | "int64" | "str_"
                if self.eat("(") =>
            {
                let value = self.sum()?;
                self.expect(")").map(|()| value)
            }
            _ => Err(self.code(start)),
        }
    }

    fn range(&mut self, first: f64, end: f64, step: f64) -> Result<Value> {
        let count = ((end - first) / step).ceil().max(0.0);
        if count > MAX_CHANNELS as f64 {
            return Err(self.error(format!("a range of {count} values is over the limit of {MAX_CHANNELS} channels")));
        }
        self.spend(count as usize, 0)?;
        Ok(Value::List((0..count as u32).map(|at| Value::Number(first + f64::from(at) * step)).collect()))
    }
}
