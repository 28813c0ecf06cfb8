//! An XML document as a tree of elements, with `xi:include` already followed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use roxmltree::{Document, Node, ParsingOptions};

use super::cost;
use super::origin::{Origin, XmlError};
use crate::file::{ConfigError, MAX_FILE_SIZE, read_text};

const MAX_DEPTH: usize = 64;
const MAX_INCLUDES: usize = 256;
/// Elements, comments and runs of text, in a file and all that it includes.
const MAX_NODES: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Element {
    /// Without any namespace prefix.
    pub name: String,
    pub attributes: Vec<(String, String)>,
    /// Its own text, untrimmed: a lone space is an ACL that admits nobody.
    pub text: String,
    pub children: Vec<Element>,
    pub origin: Origin,
}

impl Element {
    /// Reads the root element of a file.
    pub fn read(path: &Path) -> Result<Self, XmlError> {
        Self::parse(&read_text(path)?, path)
    }

    /// `path` labels errors, and anchors relative includes.
    pub fn parse(text: &str, path: &Path) -> Result<Self, XmlError> {
        let mut reader =
            Reader { includes: 0, bytes_left: MAX_FILE_SIZE.0 as usize, nodes_left: MAX_NODES };
        reader.document(text, path, 0)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.untrimmed_attribute(name).map(str::trim)
    }

    pub(super) fn untrimmed_attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
    }

    /// The file of this element, and those that it includes.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let (mut files, mut unvisited) = (BTreeSet::new(), vec![self]);
        while let Some(element) = unvisited.pop() {
            files.insert(&*element.origin.file);
            unvisited.extend(&element.children);
        }
        files.into_iter().map(PathBuf::from).collect()
    }
}

/// The limits hold for a file and its includes together.
struct Reader {
    includes: usize,
    bytes_left: usize,
    nodes_left: usize,
}

struct Source {
    file: Arc<Path>,
    line_starts: Vec<usize>,
}

impl Source {
    fn origin(&self, node: Node) -> Origin {
        let line = self.line_starts.partition_point(|start| *start <= node.range().start) + 1;
        Origin { file: self.file.clone(), line: line as u32 }
    }
}

impl Reader {
    fn document(&mut self, text: &str, path: &Path, depth: usize) -> Result<Element, XmlError> {
        self.charge(text).map_err(|reason| ConfigError::invalid(path, reason))?;
        let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let source = Source { file: path.into(), line_starts };
        // XML forbids blank lines above the declaration, but pasted files often have them.
        let body = text.trim_start();
        let blank = &text[..text.len() - body.len()];
        let moved = body.split_once("?>").filter(|(head, _)| head.starts_with("<?xml"));
        let text = moved.map_or(text.to_owned(), |(head, rest)| format!("{head}?>{blank}{rest}"));

        let options = ParsingOptions {
            allow_dtd: true,
            nodes_limit: self.nodes_left as u32,
            ..ParsingOptions::default()
        };
        let document = Document::parse_with_options(&text, options).map_err(|error| {
            use roxmltree::Error::{
                NodesLimitReached, UnclosedRootNode, UnexpectedEndOfStream, UnknownEntityReference,
            };
            let (line, note) = match error {
                NodesLimitReached => {
                    let reason = format!("too many elements and texts: the limit is {MAX_NODES}");
                    return ConfigError::invalid(path, reason).into();
                }
                UnclosedRootNode | UnexpectedEndOfStream => (text.lines().count() as u32, ""),
                UnknownEntityReference(..) => (error.pos().row, "; external entities are not read"),
                _ => (error.pos().row, ""),
            };
            Origin { file: path.into(), line }.error(format!("malformed XML: {error}{note}"))
        })?;
        self.nodes_left = self.nodes_left.saturating_sub(document.descendants().count());
        self.element(document.root_element(), &source, depth)
    }

    fn charge(&mut self, text: &str) -> Result<(), String> {
        let length = cost::expanded_length(text, self.bytes_left)?;
        self.bytes_left = self.bytes_left.checked_sub(length).ok_or_else(|| {
            format!("too much text with entities and includes: the limit is {MAX_FILE_SIZE}")
        })?;
        Ok(())
    }

    fn element(&mut self, node: Node, source: &Source, depth: usize) -> Result<Element, XmlError> {
        let origin = source.origin(node);
        if depth > MAX_DEPTH {
            let reason = format!("nested over {MAX_DEPTH} deep; does a file include itself?");
            return Err(origin.error(reason));
        }
        let mut children = Vec::new();
        for child in node.children().filter(Node::is_element) {
            let child = self.element(child, source, depth + 1)?;
            match child.name.as_str() {
                "include" => children.extend(self.include(child, depth + 1)?),
                _ => children.push(child),
            }
        }
        Ok(Element {
            name: node.tag_name().name().to_owned(),
            attributes: node.attributes().map(|a| (a.name().into(), a.value().into())).collect(),
            text: node.children().filter(Node::is_text).filter_map(|text| text.text()).collect(),
            children,
            origin,
        })
    }

    fn include(&mut self, include: Element, depth: usize) -> Result<Vec<Element>, XmlError> {
        self.includes += 1;
        if self.includes > MAX_INCLUDES {
            return Err(include.origin.error(format!("more than {MAX_INCLUDES} includes")));
        }
        let path = local_file(&include)?;
        match read_text(&path) {
            Ok(text) => Ok(vec![self.document(&text, &path, depth)?]),
            Err(error) => match include.children.into_iter().find(|c| c.name == "fallback") {
                Some(fallback) if matches!(error, ConfigError::Unreadable { .. }) => {
                    Ok(fallback.children)
                }
                _ => Err(include.origin.error(error)),
            },
        }
    }
}

fn local_file(include: &Element) -> Result<PathBuf, XmlError> {
    let href = include.attribute("href").ok_or_else(|| include.origin.error("href is missing"))?;
    let path = href.strip_prefix("file://").or(href.strip_prefix("file:")).unwrap_or(href);
    if path.contains("://") {
        return Err(include.origin.error(format!("only local files can be included, not {href}")));
    }
    Ok(include.origin.file.with_file_name("").join(path))
}
