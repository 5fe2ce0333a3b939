//! Reads `toolSearchModel`, at the top level or in a group.

use super::alias;
use super::error::Result;
use super::field::Field;
use super::llm::Llm;
use super::section::Section;

/// Returns the section's search model as `provider/model`, if it has one.
pub fn model(section: &Section, llm: &Llm) -> Result<Option<String>> {
    let read_or_drop = |field: Field| {
        field
            .scope
            .context
            .fall_back(read(field, llm), "that search model is not used", |_| Ok(None))
    };
    Ok(section.get_or_skip("toolSearchModel", read_or_drop)?.flatten())
}

fn read(field: Field, llm: &Llm) -> Result<Option<String>> {
    let names: Vec<&str> = llm.providers.iter().map(|provider| provider.name.as_str()).collect();
    // Two models' vectors cannot be compared, so an alias does not fail over.
    let model = match llm.aliases.get(&field.word()?).map(|alias| alias.models().next()) {
        Some(Some(first)) => first.to_owned(),
        Some(None) => return Ok(None),
        None => alias::target(field, &names)?,
    };
    let name = model.split('/').next().unwrap_or_default();
    if llm.providers.iter().any(|it| it.name == name && it.embeddings_format().is_none()) {
        return Err(field.error("needs an embedding model, which Anthropic's API does not have"));
    }
    Ok(Some(model))
}
