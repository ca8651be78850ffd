//! The expressions of rules.

use crate::rules::rule;
use crate::{assert_mentions, read};

/// As text, or the reason for which it fails.
fn evaluate(expression: &str) -> Result<String, String> {
    let rules = rule(&format!(
        "big = {{ type = 'decimal' }}\nnone = {{ type = 'integer' }}\nword = {{ type = 'text' }}\n\
         day = {{ type = 'date' }}\nat = {{ type = 'timestamptz' }}\nout = {{ type = 'text', compute = '''{expression}''' }}"
    ));
    let file = "big,none,word,day,at\n12345678901234567890.12,,Quay,28.02.2024,2024-01-01T01:30:00+02:00\n";
    let read = read(file, &[("rules_text", &rules)]);
    read.failures().pop().map_or_else(|| Ok(read.cells[0][5].clone()), Err)
}

#[test]
fn decimals_stay_exact() {
    for (expression, value) in [
        ("0.1 + 0.2", "0.3"),
        ("big * 3 + 0.01", "37037036703703703670.37"),
        ("'é' == '' ? 0 : -0.12345678901234567890123", "-0.12345678901234567890123"),
        ("7 / 2 - .5e1", "-1.5"),
        ("9223372036854775807 + 1", "9223372036854775808"),
        ("round(2 / 3, 2)", "0.67"),
        ("round(-2.665, 2)", "-2.67"),
        ("round(1250, -2)", "1300"),
        ("1 == 1.00 && 2 in [1, 2.0] && 1 < 1.5 && -big < 0", "true"),
        ("abs(decimal('-1.50')) % 1", "0.50"),
    ] {
        assert_eq!(evaluate(expression).as_deref(), Ok(value), "{expression}");
    }
}

#[test]
fn texts_dates_and_lists_go_with_decimals() {
    for (expression, value) in [
        ("word.substring(1, size(word) - 1).upperAscii() + string(word.indexOf('y') * 1.5)", "UA4.5"),
        ("word.matches('^Q') && !word.replace('Q', 'k').startsWith('Q')", "true"),
        ("{1: 'one', 2: 'two'}[2] + ['a', 'b'][1] + {'Quay': 'q'}[word]", "twobq"),
        ("[1, 2, 3].exists_one(word, word > 2.5)", "true"),
        ("addDays(day, 2) + ' ' + string(days(day, '2025-02-28'))", "2024-03-01 366"),
        ("at", "2023-12-31 23:30:00+00:00"),
        ("none == null ? null : none", ""),
    ] {
        assert_eq!(evaluate(expression).as_deref(), Ok(value), "{expression}");
    }
}

#[test]
fn what_has_no_exact_value_fails_its_record() {
    let long = format!("word{}", ".replace('', '0123456789')".repeat(5));
    for (expression, reason) in [
        ("1 / 3", "use round"),
        ("string(1 / 3 * 3)", "use round"),
        ("1 / 0", "division by zero"),
        ("1 % 0", "division by zero"),
        ("none + 1", "none is empty"),
        ("1 + word", "a number is needed"),
        ("1e300 * 1e300", "more than 400 digits"),
        ("decimal('1e999999999999')", "more than 400 digits"),
        ("word != 5", "compares a string with a decimal"),
        ("[1]", "a text is needed"),
        (&long, "too long"),
        (&format!("{long}.replace('', '0123456789')"), "replace would add"),
    ] {
        assert_mentions(&evaluate(expression).unwrap_err(), reason);
    }
}
