//! What a document would cost to parse, found from its text alone.
//!
//! `roxmltree` stops entities that nest without end, but not one large entity that is used many
//! times. It also takes quadratic time over one element's attributes, and over namespaces.

use std::collections::BTreeMap;

const MAX_ENTITIES: usize = 256;
const MAX_ATTRIBUTES: usize = 1_000;
const MAX_NAMESPACES: usize = 512;
/// `roxmltree` refuses entities that are nested deeper.
const MAX_ENTITY_DEPTH: usize = 10;
const ENTITY: &str = "<!ENTITY";

/// At least the length of `text` with its entities replaced, or which limit it exceeds.
pub fn expanded_length(text: &str, max_length: usize) -> Result<usize, String> {
    if text.split('<').any(has_too_many_attributes) {
        return Err(format!("an element has more than {MAX_ATTRIBUTES} attributes"));
    }
    if text.matches("xmlns").count() > MAX_NAMESPACES {
        return Err(format!("it declares more than {MAX_NAMESPACES} namespaces"));
    }
    if text.matches(ENTITY).count() > MAX_ENTITIES {
        return Err(format!("it declares more than {MAX_ENTITIES} entities"));
    }
    // Declarations inside comments count too, which can only make the result larger.
    let declarations = text.match_indices(ENTITY).map(|(at, _)| &text[at + ENTITY.len()..]);
    let entities: Vec<_> = declarations.filter_map(name_and_value).collect();
    let declared: usize = entities.iter().map(|(_, value)| value.len()).sum();
    if declared > max_length {
        return Ok(declared);
    }
    // Each round accounts for one more level of nesting.
    let mut lengths = BTreeMap::new();
    for _ in 0..MAX_ENTITY_DEPTH {
        for (name, value) in &entities {
            let length = with_references(value, &lengths);
            let longest = lengths.entry(*name).or_default();
            *longest = length.max(*longest);
        }
    }
    Ok(with_references(text, &lengths))
}

/// `tag` runs from one `<` to the next. Each attribute has an `=` and two quotation marks.
fn has_too_many_attributes(tag: &str) -> bool {
    tag.matches('=').count() > MAX_ATTRIBUTES
        && tag.matches(['"', '\'']).count() > 2 * MAX_ATTRIBUTES
}

/// `None` for an external entity, which is never read.
fn name_and_value(declaration: &str) -> Option<(&str, &str)> {
    let declaration = declaration.trim_start().trim_start_matches('%').trim_start();
    let (name, rest) = declaration.split_once(|c: char| c.is_ascii_whitespace())?;
    let rest = rest.trim_start();
    let quote = rest.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    Some((name, rest[1..].split_once(quote)?.0))
}

fn with_references(text: &str, lengths: &BTreeMap<&str, usize>) -> usize {
    let names = text.split('&').skip(1).filter_map(|rest| Some(rest.split_once(';')?.0));
    names.filter_map(|name| lengths.get(name).copied()).fold(text.len(), usize::saturating_add)
}
