//! Node labels, and which nodes have them.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use axum::extract::Path;
use axum::routing::{get, post};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use triply_hadoop::rest::{Document, Failure, Params, parse_id, read_body};
use triply_hadoop::view::partition_name;
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{
    ChangeLabelsRequest, GetLabelsRequest, GetLabelsResponse, ListNodesRequest, NodeId, NodeLabel,
    NodeState, Resources,
};

use super::shapes::{Reply, Shapes, entries, list};
use crate::context::Routes;
use crate::guard::Visitor;
use crate::payload::Payload;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/get-node-labels", get(declared))
        .route("/get-rm-node-labels", get(with_node_counts))
        .route("/get-node-to-labels", get(by_node))
        .route("/label-mappings", get(by_label))
        .route("/nodes/{id}/get-labels", get(of_node))
        .route("/add-node-labels", post(add))
        .route("/remove-node-labels", post(remove))
        .route("/nodes/{id}/replace-labels", post(replace_on_node))
        .route("/replace-node-to-labels", post(replace_on_nodes))
}

/// For each label: how many running nodes have it, and what they offer.
struct Partitions {
    sums: BTreeMap<String, (u32, Resources)>,
    shapes: Shapes,
}

impl Partitions {
    async fn read(visitor: &Visitor) -> Result<Self, CallError> {
        let states = vec![NodeState::Running.into()];
        let mut pages = pin!(visitor.pages(ListNodesRequest { states, ..Default::default() }));
        let mut sums = BTreeMap::<_, (u32, Resources)>::new();
        while let Some(page) = pages.try_next().await? {
            for node in page.nodes {
                let sum = sums.entry(node.partition).or_default();
                sum.0 += 1;
                sum.1 += &node.capacity;
            }
        }
        Ok(Self { sums, shapes: Shapes::new(visitor) })
    }

    fn info(&self, label: &str) -> Value {
        let offered = self.sums.get(label).map(|(_, total)| total.clone()).unwrap_or_default();
        json!({ "resourceAvailable": self.shapes.resources(&offered) })
    }
}

fn label(all: &GetLabelsResponse, name: &str) -> Value {
    json!({ "name": partition_name(name), "exclusivity": all.labels.get(name).unwrap_or(&true) })
}

fn labels_info(labels: Value) -> Document {
    Document::bare("nodeLabelsInfo", json!({ "nodeLabelInfo": labels }))
}

async fn declared(visitor: Visitor) -> Reply {
    let (all, partitions) =
        (visitor.call(GetLabelsRequest {}).await?, Partitions::read(&visitor).await?);
    Ok(labels_info(list(all.labels.keys(), |name| {
        let mut shape = label(&all, name);
        shape["partitionInfo"] = partitions.info(name);
        shape
    })))
}

async fn with_node_counts(visitor: Visitor) -> Reply {
    let (all, partitions) =
        (visitor.call(GetLabelsRequest {}).await?, Partitions::read(&visitor).await?);
    Ok(labels_info(list([""].into_iter().chain(all.labels.keys().map(String::as_str)), |name| {
        let mut shape = label(&all, name);
        shape["partitionInfo"] = partitions.info(name);
        shape["activeNMs"] = partitions.sums.get(name).map_or(0, |(count, _)| *count).into();
        shape
    })))
}

async fn by_node(visitor: Visitor) -> Reply {
    let all = visitor.call(GetLabelsRequest {}).await?;
    let pair = |each: &NodeLabel| {
        (each.node.to_string(), json!({ "nodeLabelInfo": [label(&all, &each.label)] }))
    };
    Ok(Document::bare(
        "nodeToLabelsInfo",
        json!({ "nodeToLabels": entries(all.nodes.iter().map(pair)) }),
    ))
}

async fn by_label(visitor: Visitor, params: Params) -> Reply {
    let (all, partitions) =
        (visitor.call(GetLabelsRequest {}).await?, Partitions::read(&visitor).await?);
    let wanted: BTreeSet<_> = params.items("labels").collect();
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for each in all.nodes.iter().filter(|each| wanted.is_empty() || wanted.contains(&*each.label)) {
        nodes.entry(each.label.as_str()).or_default().push(&each.node);
    }
    let pair = |(name, nodes)| {
        (label(&all, name), json!({ "nodes": nodes, "partitionInfo": partitions.info(name) }))
    };
    Ok(Document::bare(
        "labelsToNodesInfo",
        json!({ "labelsToNodes": entries(nodes.into_iter().map(pair)) }),
    ))
}

async fn of_node(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let (id, all) = (node_or_host(&id)?, visitor.call(GetLabelsRequest {}).await?);
    let host = NodeId { port: 0, ..id.clone() };
    let given = [id, host].into_iter().find_map(|id| all.nodes.iter().find(|each| each.node == id));
    Ok(labels_info(list(given, |each| label(&all, &each.label))))
}

async fn add(visitor: Visitor, Payload(body): Payload) -> Result<(), Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wanted {
        node_label_info: Vec<Label>,
    }
    #[derive(Deserialize)]
    struct Label {
        name: String,
        /// Hadoop's REST API takes a label not to be exclusive, unlike `yarn rmadmin`.
        #[serde(default)]
        exclusivity: bool,
    }
    let labels = read_body::<Wanted>("nodeLabelsInfo", body).await?.node_label_info.into_iter();
    let add = labels.map(|label| (label.name.trim().to_owned(), label.exclusivity)).collect();
    change(&visitor, ChangeLabelsRequest { add, ..Default::default() }).await
}

async fn remove(visitor: Visitor, params: Params) -> Result<(), Failure> {
    let remove = params.items("labels").map(String::from).collect();
    change(&visitor, ChangeLabelsRequest { remove, ..Default::default() }).await
}

async fn replace_on_node(
    visitor: Visitor,
    Path(id): Path<String>,
    params: Params,
) -> Result<(), Failure> {
    let nodes = vec![assignment(&id, params.items("labels"))?];
    change(&visitor, ChangeLabelsRequest { nodes, ..Default::default() }).await
}

async fn replace_on_nodes(visitor: Visitor, Payload(body): Payload) -> Result<(), Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wanted {
        node_to_labels: Vec<Node>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Node {
        node_id: String,
        #[serde(default)]
        labels: Vec<String>,
    }
    let wanted = read_body::<Wanted>("nodeToLabelsName", body).await?.node_to_labels;
    let assign =
        |node: &Node| assignment(&node.node_id, node.labels.iter().map(|each| each.trim()));
    let nodes = wanted.iter().map(assign).collect::<Result<_, _>>()?;
    change(&visitor, ChangeLabelsRequest { nodes, ..Default::default() }).await
}

/// To Hadoop, a label that does not exist makes a bad request.
async fn change(visitor: &Visitor, request: ChangeLabelsRequest) -> Result<(), Failure> {
    visitor.call(request).await.map(drop).map_err(|error| match error.kind {
        ErrorKind::NotFound => CallError::invalid(error.message).into(),
        _ => error.into(),
    })
}

fn assignment<'a>(node: &str, labels: impl Iterator<Item = &'a str>) -> Result<NodeLabel, Failure> {
    let mut labels: BTreeSet<_> = labels.collect();
    if labels.len() > 1 {
        let reason =
            format!("{} labels specified on {node}, and a node may have one", labels.len());
        return Err(CallError::invalid(reason).into());
    }
    Ok(NodeLabel {
        node: node_or_host(node)?,
        label: labels.pop_first().unwrap_or_default().into(),
    })
}

/// Without a port, it stands for every node of the host.
fn node_or_host(text: &str) -> Result<NodeId, Failure> {
    match text.trim() {
        host if !host.contains(':') => Ok(NodeId { host: host.to_owned(), port: 0 }),
        id => parse_id(id).map_err(Failure::illegal_argument),
    }
}
