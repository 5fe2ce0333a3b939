//! Changes some values of a document, and copies the others as they are.

use std::collections::BTreeMap;

use greenroom_protocol::Json;

use super::{Lazy, Node, Raw, Value, Writer};

/// The changes to make to one document, by the position of the value.
#[derive(Default)]
pub struct Edits(BTreeMap<usize, Edit>);

enum Edit {
    Remove,
    Replace(String),
    AddMember(&'static str, String),
}

impl Edits {
    /// Removes a member or an item, if it is there.
    pub fn remove(&mut self, node: Node) {
        self.insert(node, Edit::Remove);
    }

    /// Replaces a value, if it is there.
    pub fn replace(&mut self, node: Node, value: impl Value) {
        self.insert(node, Edit::Replace(value.into_text()));
    }

    /// Adds one member to an object.
    pub fn add(&mut self, object: Node, key: &'static str, value: impl Value) {
        if object.is_object() {
            self.insert(object, Edit::AddMember(key, value.into_text()));
        }
    }

    fn insert(&mut self, node: Node, edit: Edit) {
        if let Some(position) = node.span().next() {
            self.0.insert(position, edit);
        }
    }

    pub fn is_removed(&self, node: Node) -> bool {
        matches!(node.span().next().and_then(|it| self.0.get(&it)), Some(Edit::Remove))
    }

    /// Returns the changed document, or None if there is no change.
    pub fn apply(&self, root: Node) -> Option<Json> {
        (!self.0.is_empty()).then(|| {
            let mut out = Writer::with_capacity(root.raw().len());
            self.write(root, &mut out);
            Json::assembled(out.into_string())
        })
    }

    /// The recursion goes only as deep as the deepest edit.
    fn write(&self, node: Node, out: &mut Writer) {
        let own = self.0.get(&node.span().start);
        if let Some(Edit::Replace(text)) = own {
            return Raw(text).write(out);
        } else if self.0.range(node.span()).next().is_none() {
            return node.write(out);
        }
        out.open(if node.is_object() { '{' } else { '[' });
        for child in node.children().filter(|child| !self.is_removed(*child)) {
            let value = Lazy(|out| self.write(child, out));
            if node.is_object() { out.member(child.key(), value) } else { out.item(value) }
        }
        if let Some(Edit::AddMember(key, text)) = own {
            out.member(key, Raw(text));
        }
        out.close(if node.is_object() { '}' } else { ']' });
    }
}
