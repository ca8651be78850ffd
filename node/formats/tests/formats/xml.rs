//! XML.

use crate::{Keys, assert_mentions, read, try_read};

const GUESSED: Keys = &[("file", "feed")];

fn by(element: &str) -> [(&str, &str); 2] {
    [("format", "xml"), ("element", element)]
}

#[test]
fn attributes_and_nested_elements_become_columns_and_repeats_a_list() {
    let file = "<?xml version='1.0'?>\n<s:export xmlns:s='urn:s'><s:made>today</s:made>\n\
        <s:order id='1'><s:to><city>A &amp; <![CDATA[<B>]]>&#233;</city></s:to><sum cur='EUR'>1.50</sum>\
        <item n='1'/><item n='2'/></s:order>\n<s:order id='2'><item n='3'/></s:order></s:export>";
    let result = read(file, GUESSED);
    assert_eq!(
        result.json,
        [
            r#"{"id":1,"to_city":"A & <B>é","sum":1.50,"sum_cur":"EUR","item":[{"n":"1"},{"n":"2"}]}"#,
            r#"{"id":2,"to_city":null,"sum":null,"sum_cur":null,"item":[{"n":"3"}]}"#
        ]
    );
    assert_mentions(&result.notes, "each <s:export/s:order> is taken as a record");
}

#[test]
fn an_element_is_chosen_by_name_parent_or_namespace() {
    let file = "<x xmlns:a='urn:a'><a:r v='1'/><g xmlns='urn:a'><r v='2'/></g><r v='3'/><q v='4'/></x>";
    let values = |element| read(file, &by(element)).cells.concat().join(" ");
    assert_eq!(["r", "g/r", "{urn:a}r", "{}r", "g/r,q"].map(values), ["1 2 3", "2", "1 2", "3", "r 2 q 4"]);
    let clash = "<x xmlns:dc='u'><r><title>a</title><dc:title>b</dc:title></r></x>";
    assert_eq!(read(clash, GUESSED).json, [r#"{"title":"a","dc_title":"b"}"#]);
}

#[test]
fn a_doubt_about_the_record_is_refused_with_the_candidates() {
    let lone = "<orders><order><id>1</id><item n='1'/><item n='2'/></order></orders>";
    assert_mentions(&try_read(lone, GUESSED).unwrap_err(), "a record: orders/order, orders/order/item");
    let mixed = "<x><bond a='1'/><bond a='2'/><share a='3'/><share a='4'/></x>";
    assert_mentions(&try_read(mixed, GUESSED).unwrap_err(), "a record: x/bond, x/share");
}

#[test]
fn the_declared_encoding_is_read() {
    let file = b"<?xml version='1.0' encoding='ISO-8859-15'?><x><r a='\xa4'/></x>";
    assert_eq!(read(file, GUESSED).json, [r#"{"a":"€"}"#]);
}

#[test]
fn no_entity_is_expanded_and_a_bad_record_fails_alone() {
    let file = "<!DOCTYPE x [<!ENTITY out SYSTEM 'other.txt'><!ENTITY in 'text'>]>\n<x>\n<r><a>&out;</a></r>\n\
                <r a='&in;'/>\n<r><a></r>\n<r><a>1</a></r></x>";
    let result = read(file, &by("r"));
    assert_eq!(result.json, [r#"{"a":1}"#]);
    assert_eq!(result.failed.iter().map(|record| record.line).collect::<Vec<_>>(), [3, 4, 5]);
    assert_mentions(&result.failed[0].reason, "&out; is none of XML's own");
}

#[test]
fn a_broken_document_stops_with_its_line() {
    let fault = |file: &str| try_read(file, &by("r")).unwrap_err();
    assert_mentions(&fault("<x>\n<r a='1'/>\n</y>"), "line 3: it is not XML: </y> closes no open element");
    assert_mentions(&fault("<x>\n<r a='1/>\n</x>"), "line 2: the file ends inside this record");
    assert_mentions(&fault("<x><r a='1'/>"), "ends inside the element <x>");
    assert_mentions(&fault(&"<x>".repeat(100)), "nested more than 64 deep");
    assert_mentions(&fault("a,b\n1,2\n"), "text outside the root");
}
