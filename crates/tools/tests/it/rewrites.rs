//! Tests that `write` and `edit` never destroy the parts of a file that `read` does not show.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{PEM, TOKEN, Tools, builtin};

fn write(content: &str) -> Value {
    json!({"path": "f", "content": content})
}

fn edit(old: &str, new: &str) -> Value {
    json!({"path": "f", "old_string": old, "new_string": new})
}

/// Returns the text that a model would copy from the output of `read`.
async fn shown(tools: &Tools) -> String {
    let page = tools.ok("read", json!({"path": "f"})).await;
    page.split_inclusive('\n').map(|line| line.split_once('\t').unwrap().1).collect()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[tokio::test]
async fn a_change_preserves_the_encoding_the_mark_and_the_line_endings() {
    let (folder, tools) = builtin().await;
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
    ];
    for encode in encodings {
        for text in ["é\n\nold\n🦀\n", "é\r\n\r\nold\r\n🦀\r\n", "\r\né\n\nold\r\n\r\na\rb\n\n"]
        {
            folder.put("f", encode(text));
            tools.ok("write", write(&shown(&tools).await.replace("old", "new"))).await;
            assert_eq!(folder.get("f"), encode(&text.replace("old", "new")), "{text:?}");
            tools.ok("edit", edit("new", "ü")).await;
            assert_eq!(folder.get("f"), encode(&text.replace("old", "ü")), "{text:?}");
        }
    }
}

#[tokio::test]
async fn each_written_line_gets_the_ending_of_its_counterpart() {
    let (folder, tools) = builtin().await;
    for (before, content, after) in [
        ("a\r\nb", "x\ny\nb\nz", "x\r\ny\r\nb\r\nz"),
        ("a\r\nb\nc\r\nd\n", "a\nc\nd\ne\n", "a\r\nc\r\nd\ne\n"),
        ("a\r\nb\nc\r\n", "c\nb\na\n", "c\r\nb\na\r\n"),
        ("a\n\nb\r\n\r\nc\n", "b\n\nc\n", "b\r\n\r\nc\n"),
        ("a\r\n", "a\r\nb\n", "a\r\nb\r\n"),
        ("a\n", "a\r\nb\n", "a\r\nb\n"),
        ("\u{feff}a\n", "\u{feff}b\n", "\u{feff}b\n"),
        ("", "a\n", "a\n"),
    ] {
        folder.put("f", before);
        tools.ok("write", write(content)).await;
        assert_eq!(String::from_utf8(folder.get("f")).unwrap(), after, "{before:?}");
    }
    folder.put("f", "\u{feff}a\r\n");
    assert_eq!(
        tools.ok("write", write("b\n")).await,
        "Replaced f (2 bytes), and preserved its CRLF line endings and UTF-8 byte order mark"
    );
}

#[tokio::test]
async fn bytes_that_read_cannot_show_are_never_replaced() {
    let (folder, tools) = builtin().await;
    let cases: [(&[u8], _); 5] = [
        (b"a\ncaf\xe9\n", "line 2 has bytes that are not UTF-8"),
        (b"a\0b", "not UTF-8 text"),
        (b"\xff\xfea\0\0\xd8b\0", "invalid UTF-16"),
        (b"\xff\xfea\0b", "invalid UTF-16"),
        (b"\xff\xfe\0\0a\0\0\0", "not UTF-8 text"),
    ];
    for (before, cause) in cases {
        folder.put("f", before);
        tools.fails("write", write("x"), cause).await;
        assert_eq!(folder.get("f"), before);
    }
    folder.put("f", cases[2].0);
    tools.fails("edit", edit("a", "x"), "invalid UTF-16").await;
    File::create(folder.path("f")).unwrap().set_len(1 << 30).unwrap();
    tools.fails("write", write("x"), "32 MiB").await;
}

#[tokio::test]
async fn an_edit_does_not_mix_encodings() {
    let (folder, tools) = builtin().await;
    folder.put("f", b"caf\xe9 one\n");
    tools.fails("edit", edit("caf\u{fffd}", "tea"), "bytes that are not UTF-8").await;
    tools.fails("edit", edit("one", "thé"), "must be ASCII").await;
    folder.put("f", b"caf\xc3\xa9 \xff one\n");
    tools.ok("edit", edit("one", "thé")).await;
    assert_eq!(folder.get("f"), b"caf\xc3\xa9 \xff th\xc3\xa9\n");
}

#[tokio::test]
async fn a_truncated_line_is_never_written_back() {
    let (folder, tools) = builtin().await;
    let before = format!("a\nstart{}\n", "é".repeat(3000));
    folder.put("f", &before);
    let shown = shown(&tools).await;
    for content in [&shown, &shown.replace("start", "go"), &shown[..shown.find('[').unwrap()]] {
        tools.fails("write", write(content), "first 4000 bytes of line 2").await;
    }
    tools.ok("write", write(&before.replace("start", "go"))).await;
    tools.ok("write", write("short\n")).await;
}

#[tokio::test]
async fn a_secret_is_not_dropped_or_changed_unseen() {
    let (folder, tools) = builtin().await;
    let before = format!("key={TOKEN}\nhunter=1\n{PEM}\n");
    for saved in [before.clone().into(), utf16(&format!("\u{feff}{before}"), u16::to_le_bytes)] {
        folder.put("f", &saved);
        tools.fails("write", write(&shown(&tools).await), "stands for a secret").await;
        tools.fails("write", write(&format!("key=TODO\n{PEM}")), "as [redacted:TOKEN]").await;
        let all =
            json!({"path": "f", "old_string": "hunter", "new_string": "x", "replace_all": true});
        tools.fails("edit", all, "as [redacted:TOKEN]").await;
        assert_eq!(folder.get("f"), saved);
        // A caller that can quote a secret has seen it.
        tools.ok("edit", edit(TOKEN, "none")).await;
        tools.ok("write", write(PEM)).await;
    }
}

#[tokio::test]
async fn a_change_preserves_extended_attributes() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    let (folder, tools) = builtin().await;
    folder.put("f", "old");
    setxattr(folder.path("f"), "user.note", b"kept", XattrFlags::empty()).unwrap();
    for (tool, input) in [("edit", edit("old", "new")), ("write", write("newer"))] {
        tools.ok(tool, input).await;
        let mut value = [0; 4];
        getxattr(folder.path("f"), "user.note", &mut value[..]).unwrap();
        assert_eq!(&value, b"kept");
    }
}
