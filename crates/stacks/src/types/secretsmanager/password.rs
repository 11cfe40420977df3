//! GenerateSecretString.

use crate::types::prelude::*;

const USUAL_LENGTH: usize = 32;
const LONGEST: usize = 4096;
const MOST_TRIES: usize = 1000;
type Class = (&'static str, fn(&u8) -> bool);
const CLASSES: [Class; 4] = [
    ("ExcludeLowercase", u8::is_ascii_lowercase),
    ("ExcludeNumbers", u8::is_ascii_digit),
    ("ExcludePunctuation", u8::is_ascii_punctuation),
    ("ExcludeUppercase", u8::is_ascii_uppercase),
];

/// `random` does not end.
pub fn generate(settings: &Value, mut random: impl Iterator<Item = u8>) -> Result<String> {
    let length =
        settings.get("PasswordLength").map_or(Some(USUAL_LENGTH), |it| text(it).parse().ok());
    let length = length
        .filter(|it| (1..=LONGEST).contains(it))
        .ok_or_else(|| invalid(format!("PasswordLength must be from 1 to {LONGEST}.")))?;
    let excluded = text(&settings["ExcludeCharacters"]);
    let classes = CLASSES.iter().filter(|it| !is_true(&settings[it.0])).map(|it| it.1);
    let is_wanted = |it: &u8| {
        classes.clone().any(|is| is(it)) || (*it == b' ' && is_true(&settings["IncludeSpace"]))
    };
    let alphabet = Vec::from_iter(
        (b' '..=b'~').filter(|it| is_wanted(it) && !excluded.as_bytes().contains(it)),
    );
    let needs_each = settings.get("RequireEachIncludedType").is_none_or(is_true);
    let is_whole = |word: &Vec<u8>| {
        !needs_each || classes.clone().all(|is| word.iter().any(is) || !alphabet.iter().any(is))
    };
    // Dropping what is not in the alphabet keeps each of its letters equally likely.
    let word = || {
        Vec::from_iter(
            random.by_ref().map(|it| it & 0x7f).filter(|it| alphabet.contains(it)).take(length),
        )
    };
    let word = std::iter::repeat_with(word)
        .take(if alphabet.is_empty() { 0 } else { MOST_TRIES })
        .find(is_whole);
    let word = String::from_iter(
        word.ok_or_else(|| invalid("GenerateSecretString allows no password."))?
            .into_iter()
            .map(char::from),
    );

    let template = match &settings["SecretStringTemplate"] {
        Value::String(json) => serde_json::from_str(json).unwrap_or_else(|_| json!([])),
        other => other.clone(),
    };
    match (template, settings.get("GenerateStringKey")) {
        (Value::Null, None) => Ok(word),
        (template @ Value::Object(_), Some(key)) => {
            Ok(merge(template, json!({text(key): word})).to_string())
        }
        _ => {
            Err(invalid("SecretStringTemplate is a JSON object, and goes with GenerateStringKey."))
        }
    }
}

#[test]
fn a_password_has_each_kind_that_is_not_excluded() {
    let generate = |settings| generate(&settings, (0..=255).cycle().step_by(37));
    let word = generate(
        json!({"PasswordLength": "6", "ExcludePunctuation": true, "ExcludeCharacters": "Jo"}),
    )
    .unwrap();
    assert_eq!(word.len(), 6);
    assert!(
        CLASSES
            .iter()
            .all(|(name, is)| word.as_bytes().iter().any(is) != name.ends_with("Punctuation"))
    );
    assert!(!word.contains(['J', 'o']));
    assert!(generate(json!({"PasswordLength": 2})).is_err());
    assert!(generate(CLASSES.iter().map(|it| (it.0, true)).collect()).is_err());
    let whole =
        generate(json!({"SecretStringTemplate": r#"{"user": "a"}"#, "GenerateStringKey": "word"}))
            .unwrap();
    assert!(whole.starts_with(r#"{"user":"a","word":""#));
}
