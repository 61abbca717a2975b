//! Questions about a parsed expression that need no object.

use cel::{
    IdedExpr,
    common::ast::{EntryExpr, Expr, IdedEntryExpr, LiteralValue, operators},
};

use super::OBJECT;

const TYPES: &[&str] = &[
    "int",
    "uint",
    "double",
    "bool",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
    "type",
    "optional",
];

/// Those that a user can have written: a loop's start, condition and result come from its macro.
pub(super) fn children(expression: &IdedExpr) -> Vec<&IdedExpr> {
    fn of_entry(entry: &IdedEntryExpr) -> Vec<&IdedExpr> {
        match &entry.expr {
            EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
            EntryExpr::StructField(field) => vec![&field.value],
        }
    }
    match &expression.expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .collect(),
        Expr::Comprehension(comprehension) => {
            vec![&comprehension.iter_range, &comprehension.loop_step]
        }
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(of_entry).collect(),
        // No type of struct is declared, so its fields are never evaluated.
        Expr::Struct(_) | Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

/// The same as [`children`].
pub(super) fn children_mut(expression: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    fn of_entry(entry: &mut IdedEntryExpr) -> Vec<&mut IdedExpr> {
        match &mut entry.expr {
            EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
            EntryExpr::StructField(field) => vec![&mut field.value],
        }
    }
    match &mut expression.expr {
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Call(call) => call
            .target
            .as_deref_mut()
            .into_iter()
            .chain(&mut call.args)
            .collect(),
        Expr::Comprehension(comprehension) => {
            vec![&mut comprehension.iter_range, &mut comprehension.loop_step]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => map.entries.iter_mut().flat_map(of_entry).collect(),
        Expr::Struct(_) | Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

/// The value of a string literal.
pub(super) fn text(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// One of `a.b`, `a.?b`, `a['b']`, `a[?'b']` and `has(a.b)`.
pub(super) struct Field<'a> {
    pub(super) operand: &'a IdedExpr,
    pub(super) name: &'a str,
}

impl<'a> Field<'a> {
    pub(super) fn read_by(expression: &'a IdedExpr) -> Option<Self> {
        const READERS: [&str; 3] = [
            operators::INDEX,
            operators::OPT_INDEX,
            operators::OPT_SELECT,
        ];
        match &expression.expr {
            Expr::Select(select) => Some(Self {
                operand: &select.operand,
                name: &select.field,
            }),
            Expr::Call(call) if READERS.contains(&call.func_name.as_str()) => {
                match &call.args[..] {
                    [operand, name] => Some(Self {
                        operand,
                        name: text(name)?,
                    }),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// Whether it is `has(a.b)`.
pub(super) fn is_presence_test(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Select(select) if select.test)
}

pub(super) fn undefined_name(expression: &IdedExpr) -> Option<&str> {
    undefined_in(expression, &[OBJECT])
}

fn undefined_in<'a>(expression: &'a IdedExpr, scope: &[&str]) -> Option<&'a str> {
    match &expression.expr {
        Expr::Ident(name) => {
            let name = name.as_str();
            let is_defined = scope.contains(&name) || TYPES.contains(&name);
            (!is_defined).then_some(name)
        }
        Expr::Comprehension(comprehension) => {
            let inner = [scope, &[&comprehension.iter_var, &comprehension.accu_var]].concat();
            undefined_in(&comprehension.iter_range, scope)
                .or_else(|| undefined_in(&comprehension.loop_step, &inner))
        }
        _ => children(expression)
            .into_iter()
            .find_map(|child| undefined_in(child, scope)),
    }
}
