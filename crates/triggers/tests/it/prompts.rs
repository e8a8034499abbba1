//! Tests of prompt templates.

use abide_triggers::template::{check, render};

#[test]
fn a_value_is_never_interpreted_as_template_syntax() {
    let value = "${n} {{ n }} {% raw %} $automation <b>\"";
    let fields = [("n", "7"), ("title", value), ("automation", "fix")];
    for template in ["${title}", "{{ title }}", "{% set t %}${title}{% endset %}{{ t }}"] {
        assert_eq!(render(template, &fields).unwrap(), value);
    }
}

#[test]
fn fields_of_any_name_are_filled_in_and_all_else_is_left_as_typed() {
    let fields = [("a-b", "1"), ("é \"", "2"), ("automation", "fix"), ("tags", r#"["x","y"]"#)];
    for (template, prompt) in [
        ("${a-b}${é \"} $automation. $automations\n", "12 fix. $automations\n"),
        ("${HOME} $$ 5% ${ ${a-b} ${", "${HOME} $$ 5% ${ 1 ${"),
        ("{${a-b}}", "{1}"),
        ("{% raw -%} ${a-b} {{ x }}{% endraw %} ${a-b}", "${a-b} {{ x }} 1"),
        ("{% for tag in tags | fromjson %}#{{ tag }}{% endfor %}", "#x#y"),
    ] {
        assert_eq!(render(template, &fields).unwrap(), prompt);
    }
}

#[test]
fn a_rendering_failure_is_an_error_and_not_empty_text() {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (template, cause) in [
        ("\n{{ body }}", "line 2 of the prompt: undefined value"),
        ("{{ title | fromjson }}", "fromjson"),
        (endless, "fuel"),
    ] {
        let error = render(template, &[("title", "t")]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_check_finds_misspelled_fields_and_ignores_shell_variables() {
    let fields = Some(&["title", "n"][..]);
    assert_eq!(
        check("${title} ${HOME} {% for i in range(2) %}{{ i }}{% endfor %}", fields),
        Ok(())
    );
    assert_eq!(
        check("${titel} {{ author }}", fields).unwrap_err().to_string(),
        "the prompt uses `author`, `titel` (did you mean `title`?), but its fields are title, n"
    );
    assert_eq!(check("${titel} {{ author }}", None), Ok(()));
    assert!(check("${#x}", None).unwrap_err().to_string().contains("syntax error"));
}
