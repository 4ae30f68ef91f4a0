//! Properties files as people type them and as editors save them.

use spool_text::file::{BadLine, decode, properties};

fn read(file: impl AsRef<[u8]>) -> Result<Vec<String>, BadLine> {
    Ok(properties(&decode(file.as_ref()))?.iter().map(|it| format!("{}:{}={}", it.line, it.name, it.value)).collect())
}

#[test]
fn ordinary_variations_mean_the_same() {
    let plain = "# A comment\na=Zürich\nb=1,\\\n2\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect();
    let files: [Vec<u8>; 11] = [
        plain.into(),
        plain.trim_end().into(),
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r").into(),
        format!("\u{feff}{plain}").into(),
        plain.replace("\nb", "\n\u{feff}b").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        "\t! A comment\n  a = Zürich \t\nb\u{a0}: 1,\\\n    2 \n\n".into(),
        [b"# Gr\xfc\xdfe", plain.as_bytes()].concat(),
        plain.replace("A comment", "Copied from C:\\users\\").into(),
    ];
    for file in files {
        assert_eq!(read(&file).unwrap(), ["2:a=Zürich", "3:b=1,2"], "{}", file.escape_ascii());
    }
}

#[test]
fn a_backslash_that_ends_the_file_does_not_lose_its_setting() {
    assert_eq!(read("a=1\nb=2\\").unwrap(), ["1:a=1", "2:b=2"]);
}

#[test]
fn a_continued_line_is_no_comment() {
    assert_eq!(read("a=1\\\n#2\nb=\\\\\n#3").unwrap(), ["1:a=1#2", "3:b=\\"]);
}

#[test]
fn what_would_be_misread_is_refused_with_its_line() {
    assert_eq!(read("\na=1,\\ \n2"), Err(BadLine::BrokenContinuation(2)));
    assert_eq!(read(b"\na=Z\xfcrich"), Err(BadLine::NotText(2)));
    assert_eq!(read("\na=\\u0000"), Err(BadLine::NotText(2)));
    assert_eq!(read("\na=C:\\users"), Err(BadLine::Escape(2)));
}
