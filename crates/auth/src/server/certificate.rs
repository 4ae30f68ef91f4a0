//! A certificate's subject, written as Java writes it (RFC 2253), so that ACLs made for Kafka match.

use anyhow::Result;
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn subject(der: &[u8]) -> Result<String> {
    let mut parts = Vec::new();
    for part in Certificate::from_der(der)?.tbs_certificate.subject.0.iter().rev() {
        parts.push(part.0.iter().map(attribute).collect::<Result<Vec<_>>>()?.join("+"));
    }
    Ok(parts.join(","))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Result<String> {
    let oid = oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let is_text = matches!(value.tag(), Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString);
    Ok(match (keyword, str::from_utf8(value.value())) {
        (Some(keyword), Ok(text)) if is_text => format!("{keyword}={}", escaped(text)),
        _ => {
            let hex: String = value.to_der()?.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("{}=#{hex}", keyword.unwrap_or(&oid))
        }
    })
}

fn escaped(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let escape = |(at, c): (usize, char)| match c {
        '\0' => r"\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.char_indices().map(escape).collect()
}
