use serde_json::{Value, json};

use super::Expression;
use crate::Scope;

fn evaluate(source: &str, input: &str) -> Result<Value, String> {
    let data = format!(r#"{{"input": {input}}}"#);
    Expression::new(source)?.evaluate(&Scope::new(data.as_bytes(), "agent").unwrap())
}

#[test]
fn a_number_means_the_same_however_it_is_written() {
    let cases = [
        ("input.n * 1.5", json!(10.5)),
        ("input.n / 2", json!(3.5)),
        ("input.n * 2.0", json!(14)),
        ("input.n % 4", json!(3)),
        ("0 - input.n", json!(-7)),
        ("-input.n", json!(-7)),
        ("input.n > 6.5 && input.n == 7.0 && input.n in [7.0] && 7.5 > input.n", json!(true)),
        ("string(input.n)", json!("7")),
    ];
    for (source, expected) in cases {
        for input in [r#"{"n": 7}"#, r#"{"n": 7.0}"#, r#"{"n": 0.7e1}"#] {
            assert_eq!(evaluate(source, input).as_ref(), Ok(&expected), "{source} on {input}");
        }
    }
}

#[test]
fn whole_numbers_stay_exact_or_are_refused() {
    let input = r#"{"id": 9007199254740993, "long": 123456789012345678901234567890}"#;
    assert_eq!(evaluate("input.id + 2", input), Ok(json!(9007199254740995u64)));
    assert!(evaluate("input.id * input.id", input).unwrap_err().contains("64 bits"));
    assert!(evaluate("input.long", input).unwrap_err().contains("64 bits"));
    assert!(evaluate("input.long == input.long", input).unwrap_err().contains("64 bits"));
    assert!(evaluate("input.id / 0.0", input).unwrap_err().contains("zero"));
}

#[test]
fn it_reads_fields_lists_and_the_caller() {
    let input = r#"{"items": [{"n": 1}, {"n": 2.5}], "a-b": " X "}"#;
    let cases = [
        ("input.items.filter(item, item.n > 1).map(item, item.n * 2)", json!([5])),
        ("input.items.exists_one(input, input.n == 1)", json!(true)),
        ("input.items[size(input.items) - 1].n", json!(2.5)),
        ("has(input.gone.deeper) || has(input.items[0].m)", json!(false)),
        (
            "{'to': caller + input['a-b'].trim().lowerAscii(), 'for': user}",
            json!({"to": "agentx", "for": null}),
        ),
        ("caller.matches('^ag') && type(input.items) == list", json!(true)),
    ];
    for (source, expected) in cases {
        assert_eq!(evaluate(source, input), Ok(expected), "{source}");
    }
}

#[test]
fn everyday_money_patterns_and_maps_give_what_people_expect() {
    let input = r#"{"euros": 19.99, "mail": "ann.b@example.org", "tags": {"z": 1, "b": 2, "c": 3, "a": 4}}"#;
    let cases = [
        ("input.euros * 100", json!(1999)),
        ("0.1 + 0.2 == 0.3", json!(true)),
        ("[round(input.euros), round(2.5), round(-2.5), round(7)]", json!([20, 3, -3, 7])),
        (r"input.mail.matches(r'^[\w.]{3,20}@\w+\.\w+$')", json!(true)),
        (r"'١٢'.matches(r'^\d+$')", json!(false)),
        ("input.tags.map(name, name)", json!(["a", "b", "c", "z"])),
    ];
    for (source, expected) in cases {
        assert_eq!(evaluate(source, input), Ok(expected), "{source}");
    }
}

#[test]
fn yaml_may_not_swallow_a_negation() {
    let flow = |when: &str| {
        let steps = format!("  - id: a\n    skill: x.a\n    when: {when}\n");
        crate::Contract::from_yaml(&format!("name: f\nversion: v1\nflow:\n  steps:\n{steps}"))
    };
    for when in ["!input.a", "! input.a", "!has(input.a)", "!input.a && input.b", "!(input.a)", ""]
    {
        let error = flow(when).unwrap_err().to_string();
        assert!(error.contains("quote"), "{when}: {error}");
    }
    assert!(flow("'!input.a'").is_ok());
}

#[test]
fn no_error_quotes_the_data() {
    for source in [
        "input.pin > 1",
        "int(input.pin)",
        "input.pin * 2",
        "{'a': 1}[input.pin]",
        "input.pin.substring(99)",
    ] {
        let error = evaluate(source, r#"{"pin": "hunter2"}"#).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn costly_work_is_refused() {
    let input =
        json!({"list": (0..2000).collect::<Vec<_>>(), "text": "x".repeat(100_000)}).to_string();
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    let nested = (0..8).fold("true".to_owned(), |body, _| format!("{ten}.all(x, {body})"));
    let doubling = format!("[input.text]{}", ".map(a, a + a)".repeat(20));
    let sources = [
        "input.list.all(a, input.list.all(b, a >= 0))",
        "input.list.all(a, a in input.list) || true",
        "input.list.map(a, input.text)",
        &nested,
        &doubling,
    ];
    for source in sources {
        let error = evaluate(source, &input).unwrap_err();
        assert!(error.contains("costs more than"), "{error}");
    }
    assert_eq!(evaluate("input.list.all(a, a >= 0)", &input), Ok(json!(true)));
}

#[test]
fn what_cannot_be_run_is_refused_when_it_is_compiled() {
    let cases = [
        ("input.a >".to_owned(), "at character"),
        ("$.input.a > 1".into(), "leave out the $."),
        ("now()".into(), "no function now"),
        ("input.a.matches(input.b)".into(), "written out"),
        ("input.a.matches('(')".into(), "pattern"),
        (format!("1{}", "+1".repeat(400)), "usable"),
        (format!("{}1{}", "(".repeat(400), ")".repeat(400)), "usable"),
        ("1".repeat(1001), "1000 bytes"),
    ];
    for (source, expected) in cases {
        let error = Expression::new(&source).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
