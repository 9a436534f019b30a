//! How content becomes commitments, and comes back in disclosures.

use opentelemetry_proto::tonic::common::v1::any_value::Value::{BytesValue, DoubleValue, KvlistValue};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, KeyValueList};
use serde_json::json;

use crate::support::*;

#[test]
fn each_value_takes_the_form_that_loses_nothing() {
    let raw = |value| AnyValue { value: Some(value) };
    let map = |members: Vec<(&str, AnyValue)>| {
        let values = members.into_iter().map(|(key, value)| KeyValue {
            key: key.into(),
            value: Some(value),
            ..KeyValue::default()
        });
        raw(KvlistValue(KeyValueList { values: values.collect() }))
    };
    let deep = "[".repeat(129) + &"]".repeat(129);
    let cases = [
        (
            any(json!("{\"b\": 4.50, \"a\": 1e20, \"\u{fb33}\": 1e-7, \"😀\": \"\\u00e9\"}")),
            "json",
            "{\"a\":100000000000000000000,\"b\":4.5,\"😀\":\"é\",\"\u{fb33}\":1e-7}".to_owned(),
        ),
        (any(json!(r#"{"id":9007199254740992}"#)), "json", r#"{"id":9007199254740992}"#.into()),
        (any(json!(r#"{"id":9007199254740993}"#)), "text", r#""{\"id\":9007199254740993}""#.into()),
        (any(json!(r#"{"q":"cut"#)), "text", r#""{\"q\":\"cut""#.into()),
        (any(json!(r#""x\ud83d""#)), "text", r#""\"x\\ud83d\"""#.into()),
        (any(json!(r#"{"a":1,"a":2}"#)), "text", r#""{\"a\":1,\"a\":2}""#.into()),
        (any(json!(deep)), "text", format!("{deep:?}")),
        (any(json!("plain\n\u{1}")), "text", r#""plain\n\u0001""#.into()),
        (any(json!("")), "text", r#""""#.into()),
        (any(json!(7)), "json", "7".into()),
        (
            map(vec![("b", any(json!([1.5, null]))), ("a", any(json!(true)))]),
            "json",
            r#"{"a":true,"b":[1.5,null]}"#.into(),
        ),
        (
            map(vec![("b", any(json!(9007199254740993i64))), ("a", any(json!(1)))]),
            "text",
            r#""{\"b\":9007199254740993,\"a\":1}""#.into(),
        ),
        (
            map(vec![("n", raw(DoubleValue(f64::NAN))), ("b", raw(BytesValue(vec![255])))]),
            "text",
            r#""{\"n\":\"NaN\",\"b\":\"/w==\"}""#.into(),
        ),
        (raw(BytesValue(vec![0; 20_000])), "bytes", format!("\"{}=\"", "A".repeat(26_667))),
    ];
    let mut spans = vec![root(1)];
    for (id, (value, ..)) in (2..).zip(&cases) {
        let mut span = tool(1, id, "a");
        span.attributes.push(KeyValue {
            key: ARGUMENTS.into(),
            value: Some(value.clone()),
            ..KeyValue::default()
        });
        spans.push(span);
    }
    let site = Site::new("");
    let sealed = site.seal(&spans);
    for ((seq, (_, form, canonical)), call) in (1..).zip(&cases).zip(&sealed.calls) {
        assert_eq!(
            (call["arguments"]["form"].as_str().unwrap(), &site.disclose(1, seq, "arguments")),
            (*form, canonical)
        );
        assert!(call["result"].is_null());
    }
}

#[test]
fn equal_values_get_different_salts_and_one_opens_alone() {
    let site = Site::new("");
    let sealed = site.seal(&[
        root(1),
        tool(1, 2, "a").with(ARGUMENTS, "yes").with(RESULT, "yes"),
        tool(1, 3, "unrelated"),
    ]);
    assert_ne!(sealed.calls[0]["arguments"], sealed.calls[0]["result"]);
    site.disclose(1, 1, "arguments");
    assert_eq!(site.json("verify call.json --key issuer.pem")[0]["disclosures"].as_array().unwrap().len(), 1);
    assert!(!site.read("call.json").contains("unrelated"));
}

#[test]
fn the_error_is_the_exceptions_message_else_the_status() {
    let site = Site::new("");
    let thrown =
        tool(1, 2, "a").failed("status").event(2, "exception", json!({"exception.message": "thrown"}));
    site.seal(&[root(1), thrown, tool(1, 3, "a").failed("status")]);
    assert_eq!([1, 2].map(|seq| site.disclose(1, seq, "error")), [r#""thrown""#, r#""status""#]);
}

#[test]
fn a_name_that_is_no_name_is_hidden_and_still_judged() {
    let site = Site::new("policies: [{name: default, allowed_tools: ['mail *']}]");
    let odd = format!("mail <{CANARY}>");
    let sealed = site.seal(&[root(1), tool(1, 2, &odd).with(CALL_ID, "x".repeat(129))]);
    assert!(sealed.calls[0]["tool"].is_object() && sealed.calls[0]["call_id"].is_object());
    assert_eq!(sealed.payload()["verdict"], "safe");
    assert!(
        !any_file_has(&site.path("data"), CANARY.as_bytes())
            && !any_file_has(&site.path("scrubbed"), CANARY.as_bytes())
    );
    assert_eq!(site.disclose(1, 1, "tool"), format!("{odd:?}"));
    assert_eq!(site.seal(&[root(2), tool(2, 2, "mailto <x>")]).codes(), ["policy.unlisted_tool"]);
}

#[test]
fn any_call_of_a_long_run_opens() {
    let site = Site::new("");
    let spans: Vec<_> = (2..2502).map(|id| tool(1, id, "a").with(RESULT, id - 1)).chain([root(1)]).collect();
    for (number, spans) in spans.chunks(200).enumerate() {
        site.write(&format!("{number}.binpb"), request(spans));
    }
    site.run("seal . 7.binpb --out out");
    assert_eq!(site.export(&run_id(1)).calls.len(), 2500);
    for seq in [1, 1024, 1025, 2049, 2500] {
        assert_eq!(site.disclose(1, seq, "result"), seq.to_string());
    }
}
