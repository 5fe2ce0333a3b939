//! Reads the tools of a request, which Codex gives in three places: `tools`, an `additional_tools`
//! item, and the output of a search for tools.

use super::TOOL_SEARCH;
use crate::apis::openai;
use crate::json::{Node, Parsed, Text};
use crate::losses::Losses;
use crate::request::{Request, Tool, ToolChoice, ToolKind, ToolName};
use crate::schema::Schema;

/// The limit on the name of a namespace, which each of its tools repeats.
const MAX_NAMESPACE: usize = 256;

/// Collects the tools that the model is to see.
#[derive(Default)]
pub struct ToolReader<'a> {
    tools: Vec<Tool<'a>>,
    /// The tools that stay hidden if the client can search for them.
    deferred: Vec<Tool<'a>>,
    /// The tools that only OpenAI can run.
    hosted: Vec<Node<'a>>,
}

impl<'a> ToolReader<'a> {
    /// Reads a list of tools, and returns the names of those that it adds. `are_loaded` says that a
    /// search has found them.
    pub fn add(&mut self, list: Node<'a>, are_loaded: bool) -> Parsed<Vec<ToolName<'a>>> {
        let before = self.tools.len();
        for tool in list.list()? {
            match tool.object()?.kind() {
                "namespace" => {
                    let name = tool.required_string("name")?;
                    if name.as_str().len() > MAX_NAMESPACE {
                        return Err(tool.reject_member("name", "is too long"));
                    }
                    // It is said once, and not for each tool.
                    let mut about =
                        tool.get("description").string()?.filter(|text| !text.is_blank());
                    for inner in tool.get("tools").list()? {
                        self.add_one(inner, Some(name.clone()), about.take(), are_loaded)?;
                    }
                }
                "tool_search" if tool.get("execution").word() == "client" => {
                    self.tools.push(Tool {
                        name: Text::escaped(TOOL_SEARCH).into(),
                        kind: ToolKind::Search,
                        description: tool.get("description").string()?,
                        schema: Schema::of_tool(tool.get("parameters").object()?),
                        ..Tool::default()
                    })
                }
                kind if kind.starts_with("web_search")
                    || matches!(kind, "image_generation" | "tool_search") =>
                {
                    self.hosted.push(tool);
                }
                _ => self.add_one(tool, None, None, are_loaded)?,
            }
        }
        Ok(self.tools[before..].iter().map(|tool| tool.name.clone()).collect())
    }

    fn add_one(
        &mut self,
        given: Node<'a>,
        namespace: Option<Text<'a>>,
        about: Option<Text<'a>>,
        is_loaded: bool,
    ) -> Parsed<()> {
        let mut tool = match given.object()?.kind() {
            "function" => openai::read_function(given)?,
            "custom" => openai::read_custom_tool(given)?,
            _ => return Err(given.reject_member("type", crate::InvalidParameter::UNSUPPORTED)),
        };
        tool.name.namespace = namespace;
        if let Some(mut about) = about {
            about.push(&Text::escaped("\\n\\n"));
            about.push(&tool.description.unwrap_or_default());
            tool.description = Some(about);
        }
        let is_hidden = given.get("defer_loading").is_true() && !is_loaded;
        if is_hidden { &mut self.deferred } else { &mut self.tools }.push(tool);
        Ok(())
    }

    /// Puts the tools into the request. Codex offers hosted tools on every turn, and works without them.
    /// A request that has no others depends on them.
    pub fn finish(mut self, request: &mut Request<'a>, losses: &mut Losses) -> Parsed<()> {
        if !self.tools.iter().any(|tool| tool.kind == ToolKind::Search) {
            self.tools.append(&mut self.deferred);
        }
        for tool in self.hosted {
            if self.tools.is_empty() {
                return Err(tool.get("type").unsupported());
            }
            losses.drop_named(&format!("tools.{}", tool.kind()));
        }
        request.tools = self.tools;
        Ok(())
    }
}

/// Reads the name of the tool that a call or a choice is about.
pub fn read_name(holder: Node) -> Parsed<ToolName> {
    let namespace = holder.get("namespace").string()?.and_then(Text::nonempty);
    Ok(ToolName { namespace, name: holder.required_string("name")? })
}

pub fn read_choice<'a>(choice: Node<'a>, request: &mut Request<'a>) -> Parsed<()> {
    request.tool_choice = match choice.kind() {
        _ if !choice.is_object() => openai::read_choice_mode(choice)?,
        "function" | "custom" => Some(ToolChoice::Named(read_name(choice)?)),
        "allowed_tools" => {
            let named = choice.get("tools").list()?.filter(|tool| tool.get("name").is_present());
            request.allowed_tools = Some(named.map(read_name).collect::<Parsed<_>>()?);
            openai::read_choice_mode(choice.required("mode")?)?
        }
        _ => return Err(choice.unsupported()),
    };
    Ok(())
}
