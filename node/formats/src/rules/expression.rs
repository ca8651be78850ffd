//! CEL expressions over a rule's fields.
//!
//! The parsed tree is rewritten before it runs. Each name and each number becomes an operand, so that a wrong name
//! is found with its column, and every number is a [`Decimal`] with the digits that were written.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo, operators};
use cel::common::types::{CelBool, CelNull, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, ExecutionError, IdedExpr};
use jiff::Timestamp;
use jiff::tz::Offset;

use super::decimal::{Decimal, failure};
use super::field::{Field, Typed, position};
use super::file::{Flaw, Parameter, Reading, Text, flaw, regex};
use super::functions::{Compiled, ENV, FUNCTIONS, HIDDEN_FUNCTIONS, METHODS, TO_INDEX, to_text};
use crate::column::Kind;
use crate::moment::write_civil;
use crate::records::excerpt;

const SOURCE_BYTES_MAX: usize = 4000;
const DEPTH_MAX: u16 = 32;

#[derive(Debug)]
pub(super) struct Expression {
    source: String,
    /// It calls its constants `#0`, `#1` and so on, and its fields `$0`.
    tree: IdedExpr,
    constants: Vec<Box<dyn Val>>,
    /// As indexes of the rule's.
    pub fields: Vec<usize>,
}

struct Operands<'a> {
    constants: &'a [Box<dyn Val>],
    fields: Vec<Box<dyn Val + 'a>>,
}

impl VariableResolver for Operands<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let (sign, index) = name.split_at_checked(1)?;
        let index: usize = index.parse().ok()?;
        match sign {
            "#" => Some(CowVal::Borrowed(&*self.constants[index])),
            "$" => Some(CowVal::Borrowed(&*self.fields[index])),
            _ => None,
        }
    }
}

impl Expression {
    pub fn compile(text: &Text, reading: &Reading, fields: &[Field]) -> Result<Expression, Flaw> {
        let source = text.get_ref();
        if source.len() > SOURCE_BYTES_MAX {
            return Err(flaw(text, format!("an expression may have {SOURCE_BYTES_MAX} bytes")));
        }
        // With escapes in it, only its start is known.
        let start = reading.text[text.span()].find(source).map(|quotes| text.span().start + quotes);
        let locate =
            |Flaw { at, message }| Flaw { at: start.map_or(text.span().start, |start| start + at), message };
        let parser = ENV.parser().max_recursion_depth(DEPTH_MAX).error_recovery_limit(1);
        let (mut tree, places) = parser.parse_with_source_info(source).map_err(|errors| {
            let Some(error) = errors.errors.first() else { return flaw(text, "this is no expression") };
            let (line, column) = (error.pos.0.max(1) as usize - 1, error.pos.1.max(1) as usize - 1);
            let line_start: usize = source.split_inclusive('\n').take(line).map(str::len).sum();
            let column: usize = source[line_start..].chars().take(column).map(char::len_utf8).sum();
            let message = error.msg.split(" expecting ").next().unwrap_or_default();
            locate(Flaw { at: line_start + column, message: excerpt(message, 200).into_owned() })
        })?;
        let (constants, used, bound) = Default::default();
        let mut rewriter = Rewriter { source, places, reading, fields, constants, used, bound };
        rewriter.visit(&mut tree, 0).map_err(locate)?;
        Ok(Expression {
            source: source.trim().to_owned(),
            tree,
            constants: rewriter.constants,
            fields: rewriter.used,
        })
    }

    /// `cell_of` gives the cell of one of `fields`.
    pub fn text<'a>(&self, fields: &[Field], cell_of: impl Fn(usize) -> &'a str) -> Result<String, String> {
        self.evaluate(fields, cell_of, to_text)
    }

    pub fn holds<'a>(&self, fields: &[Field], cell_of: impl Fn(usize) -> &'a str) -> Result<bool, String> {
        self.evaluate(fields, cell_of, |value| {
            value
                .downcast_ref::<CelBool>()
                .map(|it| *it.inner())
                .ok_or_else(|| failure("it is neither true nor false"))
        })
    }

    fn evaluate<'a, T>(
        &self,
        fields: &[Field],
        cell_of: impl Fn(usize) -> &'a str,
        convert: impl FnOnce(&dyn Val) -> Result<T, ExecutionError>,
    ) -> Result<T, String> {
        let run = || {
            let values = self.fields.iter().map(|&index| operand(&fields[index], cell_of(index)));
            let operands = Operands { constants: &self.constants, fields: values.collect::<Result<_, _>>()? };
            let mut context = Context::with_env(ENV.clone());
            context.set_variable_resolver(&operands);
            convert(cel::Value::resolve_val(&self.tree, &context)?.as_ref())
        };
        run().map_err(|error| {
            let problem = match error {
                ExecutionError::FunctionError { message, .. } => message,
                ExecutionError::UnsupportedBinaryOperator(..) => "its operands do not go together".to_owned(),
                other => other.to_string(),
            };
            self.explain(&format!("fails: {}", excerpt(&problem, 120)), fields, &cell_of)
        })
    }

    /// A reason, with the values that the expression saw.
    pub fn explain<'a>(&self, ending: &str, fields: &[Field], cell_of: impl Fn(usize) -> &'a str) -> String {
        let value = |&index: &usize| match cell_of(index) {
            "" => format!("; {} is empty", fields[index].name),
            cell => format!("; {} is {:?}", fields[index].name, excerpt(cell, 40)),
        };
        format!(
            "`{}` {ending}{}",
            excerpt(&self.source, 120),
            self.fields.iter().map(value).collect::<String>()
        )
    }
}

/// Dates and times are texts in one spelling, so that they compare as they should.
fn operand<'a>(field: &Field, cell: &'a str) -> Result<Box<dyn Val + 'a>, ExecutionError> {
    let column = field.typed.as_ref().expect("an expression takes only fields with a type");
    Ok(match column.kind {
        Kind::Text => Box::new(CelString::from(cell)),
        _ if cell.is_empty() => Box::new(CelNull),
        Kind::Boolean => Box::new(CelBool::from(cell == "true")),
        Kind::Integer | Kind::Real => Box::new(Decimal::parse(cell)?),
        Kind::Date => Box::new(CelString::from(cell)),
        kind => {
            let mut text = String::new();
            if let Ok(Typed::Moment(moment)) = Typed::read(column, kind, cell, &mut String::new()) {
                let instant = Timestamp::from_microsecond(moment.unix_micros()).map_err(failure)?;
                write_civil(Offset::UTC.to_datetime(instant), &mut text);
                text.push_str(if kind == Kind::Instant { "+00:00" } else { "" });
            }
            Box::new(CelString::from(text))
        }
    })
}

/// Its flaws are placed within the expression.
struct Rewriter<'a> {
    source: &'a str,
    places: SourceInfo,
    reading: &'a Reading<'a>,
    fields: &'a [Field],
    constants: Vec<Box<dyn Val>>,
    used: Vec<usize>,
    /// The variables of the macros that it is in.
    bound: Vec<String>,
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

impl Rewriter<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), Flaw> {
        let (start, stop) = self.places.offset_for(node.id).unwrap_or_default();
        let wrong = |message: String| Flaw { at: start as usize, message };
        if depth > 2 * DEPTH_MAX {
            return Err(wrong("the expression is nested too deeply".to_owned()));
        }
        let number =
            |text: &str| Decimal::parse(text).map_err(|_| wrong("this number is out of range".to_owned()));
        match &mut node.expr {
            Expr::Literal(LiteralValue::Int(it)) => node.expr = self.constant(Decimal::whole(*it.inner())),
            Expr::Literal(LiteralValue::UInt(it)) => {
                node.expr = self.constant(number(&it.inner().to_string())?)
            }
            Expr::Literal(LiteralValue::Double(it)) => {
                let digits = self
                    .source
                    .get(start as usize..=stop as usize)
                    .unwrap_or_default()
                    .trim_start_matches('-');
                node.expr = self
                    .constant(number(&format!("{}0{digits}", if it.is_sign_negative() { "-" } else { "" }))?);
            }
            Expr::Literal(_) => {}
            Expr::Ident(name) if self.bound.contains(name) => {}
            Expr::Ident(name) => node.expr = self.field(name).map_err(wrong)?,
            Expr::Select(select)
                if select.operand.expr == Expr::Ident("params".to_owned()) && !select.test =>
            {
                node.expr = match self.reading.parameters.get(&select.field) {
                    Some(Parameter::Text(text)) => self.constant(CelString::from(text.clone())),
                    Some(Parameter::Number(text)) => self.constant(number(text)?),
                    Some(&Parameter::Boolean(boolean)) => self.constant(CelBool::from(boolean)),
                    None => return Err(wrong(format!("there is no parameter {:?}", select.field))),
                }
            }
            Expr::Select(select) => self.visit(&mut select.operand, depth + 1)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.visit(item, depth + 1))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { continue };
                    self.visit(&mut entry.key, depth + 1)?;
                    self.visit(&mut entry.value, depth + 1)?;
                    wrap(&mut entry.key, TO_INDEX);
                }
            }
            Expr::Comprehension(it) => {
                self.visit(&mut it.iter_range, depth + 1)?;
                self.bound.extend([it.iter_var.clone(), it.accu_var.clone()]);
                for inner in [&mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result] {
                    self.visit(inner, depth + 1)?;
                }
                self.bound.truncate(self.bound.len() - 2);
            }
            Expr::Call(call) => {
                call.args.splice(0..0, call.target.take().map(|target| *target));
                call.args.iter_mut().try_for_each(|argument| self.visit(argument, depth + 1))?;
                if let Some(outer) = self.call(call).map_err(wrong)? {
                    wrap(node, outer);
                }
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(wrong("rules have no such values".to_owned())),
        }
        Ok(())
    }

    /// Any receiver is the first argument here. Returns a function that the result must go through.
    fn call(&mut self, call: &mut CallExpr) -> Result<Option<&'static str>, String> {
        let (name, count) = (call.func_name.clone(), call.args.len());
        if name == operators::INDEX {
            wrap(&mut call.args[1], TO_INDEX);
        }
        if name == operators::EQUALS || name == operators::NOT_EQUALS {
            call.func_name = "@equals".to_owned();
            return Ok((name == operators::NOT_EQUALS).then_some(operators::LOGICAL_NOT));
        }
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Ok(None);
        }
        let ours = FUNCTIONS[HIDDEN_FUNCTIONS..].iter().map(|&(name, count, _)| (name, count, count));
        let Some((_, least, most)) = ours.clone().chain(METHODS).find(|(known, ..)| *known == name) else {
            let names: Vec<&str> = ours.chain(METHODS).map(|(name, ..)| name).collect();
            return Err(format!("there is no function {name:?}; there are {}", names.join(", ")));
        };
        if !(least..=most).contains(&count) {
            return Err(format!("{name} has the wrong number of arguments"));
        }
        if METHODS.iter().any(|(known, ..)| *known == name) {
            call.target = Some(Box::new(call.args.remove(0)));
            call.args.iter_mut().for_each(|argument| wrap(argument, TO_INDEX));
            return Ok(["size", "indexOf", "lastIndexOf"].contains(&name.as_str()).then_some("@decimal"));
        }
        if name == "matches" {
            let Expr::Literal(LiteralValue::String(pattern)) = &call.args[1].expr else {
                return Err("matches needs its pattern written out".to_owned());
            };
            call.args[1].expr = self.constant(Compiled(regex(pattern.inner())?));
        }
        call.func_name.insert(0, '@');
        Ok(None)
    }

    fn constant(&mut self, value: impl Val + 'static) -> Expr {
        self.constants.push(Box::new(value));
        Expr::Ident(format!("#{}", self.constants.len() - 1))
    }

    /// The type that a file happens to suggest must not decide what an expression means, so one is asked for.
    fn field(&mut self, name: &str) -> Result<Expr, String> {
        let index = position(self.fields, name).filter(|&index| self.fields[index].typed.is_some());
        let index = index.ok_or_else(|| {
            format!("{name:?} must be a field of the rule, with a `type`, declared before it is used")
        })?;
        if !self.used.contains(&index) {
            self.used.push(index);
        }
        Ok(Expr::Ident(format!("${}", self.used.iter().take_while(|&&used| used != index).count())))
    }
}
