//! `ssl.principal.mapping.rules`, which turn a certificate's subject into a user's name.

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

/// The first rule that matches the whole subject gives the name.
#[derive(Debug)]
pub struct NameRules(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    pattern: Regex,
    replacement: String,
    change_case: fn(&str) -> String,
}

impl NameRules {
    pub fn parse(text: &str) -> Result<Self> {
        let syntax = Regex::new(r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")?;
        let (mut rest, mut rules) = (if text.trim().is_empty() { "DEFAULT" } else { text.trim() }, Vec::new());
        while !rest.is_empty() {
            let rule = syntax.captures(rest).with_context(|| {
                format!("ssl.principal.mapping.rules: expected DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U] at {rest}")
            })?;
            let part = |nth, default| rule.get(nth).map_or(default, |part| part.as_str());
            let pattern = Regex::new(&format!("^(?:{})$", part(1, "(?s:.*)")))
                .with_context(|| format!("ssl.principal.mapping.rules: cannot use the pattern {}", part(1, "")))?;
            let change_case = match part(3, "") {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            };
            rules.push(Rule { replacement: replacement(part(2, "$0"), pattern.captures_len())?, pattern, change_case });
            rest = &rest[rule[0].len()..];
        }
        Ok(Self(rules))
    }

    pub fn apply(&self, subject: &str) -> Option<String> {
        let rule = self.0.iter().find(|rule| rule.pattern.is_match(subject))?;
        Some((rule.change_case)(&rule.pattern.replace(subject, &rule.replacement)))
    }
}

/// Translates from Java, where `$1x` is a group and a letter, and a backslash takes away any meaning.
fn replacement(java: &str, groups: usize) -> Result<String> {
    let (mut characters, mut translated) = (java.chars().peekable(), String::new());
    while let Some(character) = characters.next() {
        match (character, characters.peek().and_then(|next| next.to_digit(10))) {
            ('\\', _) => translated.extend(characters.next().map(|c| c.to_string().replace('$', "$$"))),
            ('$', Some(_)) => {
                let digits: String = std::iter::from_fn(|| characters.next_if(char::is_ascii_digit)).collect();
                ensure!(
                    digits.parse().is_ok_and(|group: usize| group < groups),
                    "ssl.principal.mapping.rules: {java} uses group {digits}, which its pattern does not have"
                );
                translated += &format!("${{{digits}}}");
            }
            _ => translated.push(character),
        }
    }
    Ok(translated)
}
