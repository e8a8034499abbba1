use serde_json::{Map, json};

use super::*;

#[test]
fn unusable_schemas_are_refused_with_the_cause() {
    let doubling = (0..20).map(|level| {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        (level.to_string(), json!({"allOf": [next, next]}))
    });
    let doubling: Map<_, _> = doubling.chain([("20".to_owned(), json!({}))]).collect();
    let rechecking = (0..13).fold(
        json!({}),
        |below, _| json!({"anyOf": [{"properties": {"a": below}}], "unevaluatedProperties": false}),
    );
    let by_id = json!({"$id": "a.json", "anyOf": [{"$ref": "sub/../a.json"}]});
    for (schema, cause) in [
        (json!([]), "must be a JSON object"),
        (json!({"type": "text"}), "is invalid: at /type"),
        (json!({"pattern": "("}), "is invalid"),
        (json!({"$ref": "#/$defs/missing"}), "is invalid"),
        (json!({"$ref": "other.json"}), "is invalid"),
        (json!({"$ref": "#"}), "loops"),
        (json!({"items": {"$anchor": "a", "anyOf": [{"$ref": "#a"}]}}), "loops"),
        (json!({"properties": {"a b": {"not": {"$ref": "#/properties/a%20b"}}}}), "loops"),
        (json!({"$id": "https://example.com/root.json", "items": by_id}), "loops"),
        (json!({"$ref": "#/$defs/0", "$defs": doubling}), "subschemas"),
        (rechecking, "more than 12 deep"),
        (json!({"name": "n", "strict": true, "schema": {"type": "object"}}), "its `schema`"),
        (json!({"description": "x".repeat(MAX_SCHEMA_BYTES)}), "the limit is"),
    ] {
        let error = OutputSchema::new(schema).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let saved = "\u{feff}{\r\n\"title\": \"é\"\r\n}\r\n";
    let utf_16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [saved.as_bytes(), &utf_16[..]] {
        assert_eq!(*OutputSchema::parse(file).unwrap().as_value(), json!({"title": "é"}));
    }
}

#[test]
fn answers_are_checked_against_recursive_definitions_and_look_around() {
    let name = json!({"type": "string", "pattern": "^(?!\\.)"});
    let node = json!({"properties": {"name": name, "below": {"$ref": "#"}}, "required": ["name"]});
    let schema = json!({"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": node}});
    let schema = OutputSchema::new(schema).unwrap();
    let fits = r#"[{"name": "```", "below": [{"name": "b"}]}]"#;
    for answer in [format!(" {fits}\n"), format!("Here it is:\r\n```json\r\n{fits}\r\n```")] {
        assert_eq!(schema.check(&answer), Ok(fits));
    }
    for (answer, problem) in [
        (r#"[{"name": "a", "below": [{"name": ".b"}]}]"#, "at /0/below/0/name"),
        ("[{}]", "\"name\" is a required property"),
        ("```\n[]\n```\nor\n```\n[]\n```", "not JSON"),
    ] {
        assert!(schema.check(answer).unwrap_err().contains(problem), "{answer}");
    }
}

#[test]
fn a_deep_value_is_decided_although_each_level_doubles_its_errors() {
    let nested = |depth, leaf: Value| (0..depth).fold(leaf, |below, _| json!({"a": below}));
    let branches = [1, 2].map(
        |most| json!({"type": "object", "maxProperties": most, "properties": {"a": {"$ref": "#"}}}),
    );
    for keyword in ["anyOf", "allOf"] {
        let validator = SchemaValidator::new(&json!({keyword: branches})).unwrap();
        assert_eq!(validator.problems(&nested(60, json!({}))), None);
        assert!(validator.problems(&nested(60, json!(1))).unwrap().contains("too deep"));
        assert!(!validator.problems(&nested(3, json!(1))).unwrap().contains("too deep"));
    }
}

#[test]
fn an_error_in_a_long_list_is_located() {
    let validator = SchemaValidator::new(&json!({"items": {"required": ["a"]}})).unwrap();
    let mut list = vec![json!({"a": 1}); 50_000];
    list.push(json!({}));
    assert!(validator.problems(&list.into()).unwrap().starts_with("at /50000, "));
}

#[test]
fn a_schema_can_refer_to_a_meta_schema() {
    for draft in ["http://json-schema.org/draft-07", "https://json-schema.org/draft/2020-12"] {
        let uri = format!("{draft}/schema#");
        let validator = SchemaValidator::new(&json!({"$schema": uri, "$ref": uri})).unwrap();
        assert_eq!(validator.problems(&json!({"type": "string"})), None);
        assert!(validator.problems(&json!({"type": 7})).unwrap().starts_with("at /type, "));
    }
}

#[test]
fn a_schema_whose_patterns_would_fill_the_memory_is_refused() {
    let with_patterns = |count: usize, pattern: &str| {
        let strings = (0..count).map(|n| json!({"pattern": format!("{pattern}{n}")}));
        SchemaValidator::new(&json!({"prefixItems": strings.collect::<Vec<_>>()}))
    };
    assert!(with_patterns(1, r"^\p{L}{1,20}").is_ok());
    assert!(with_patterns(2000, r"^\p{L}{1,20}").is_err());
    assert!(with_patterns(200, "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").is_ok());
}
