//! Placement constraints and node attributes, to and from Triply's messages.

use triply_proto::v1::{self, Alternatives, AttributeTest, Cardinality, Constraint};

use super::{int, unsigned};
use crate::ipc::Exception;
use crate::proto::yarn::composite_placement_constraint::CompositeType;
use crate::proto::yarn::placement_constraint_target::TargetType;
use crate::proto::yarn::{self, NodeAttributeOpCode};

/// Stands for a node's label, where an attribute is named.
const PARTITION: &str = "yarn_node_partition/";
const DEFAULT_PREFIX: &str = "rm.yarn.io";

impl TryFrom<yarn::PlacementConstraint> for Constraint {
    type Error = Exception;

    fn try_from(theirs: yarn::PlacementConstraint) -> Result<Self, Exception> {
        let mut ours = Self::default();
        add(&mut ours, theirs)?;
        Ok(ours)
    }
}

fn add(all: &mut Constraint, theirs: yarn::PlacementConstraint) -> Result<(), Exception> {
    if let Some(simple) = theirs.simple_constraint {
        return add_simple(all, simple);
    }
    let Some(composite) = theirs.composite_constraint else { return Ok(()) };
    let (kind, mut children) =
        (composite.composite_type(), composite.child_constraints.into_iter());
    match kind {
        CompositeType::And => children.try_for_each(|child| add(all, child)),
        CompositeType::Or => {
            let any = children.map(Constraint::try_from).collect::<Result<_, _>>()?;
            all.alternatives.push(Alternatives { any });
            Ok(())
        }
        CompositeType::DelayedOr => Err(unsupported("delayedOr; use or")),
    }
}

fn add_simple(
    all: &mut Constraint,
    simple: yarn::SimplePlacementConstraint,
) -> Result<(), Exception> {
    let by_rack = match simple.scope.to_ascii_lowercase().as_str() {
        "node" => false,
        "rack" => true,
        _ => return Err(unsupported("any scope but node and rack")),
    };
    let negated = match simple.attribute_op_code() {
        NodeAttributeOpCode::NoOp => simple.max_cardinality == 0,
        code => code == NodeAttributeOpCode::Ne,
    };
    for target in simple.target_expressions {
        let (kind, key, mut values) =
            (target.target_type(), target.target_key, target.target_values);
        match kind {
            TargetType::AllocationTag => all.cardinalities.push(Cardinality {
                tags: values,
                namespace: key,
                by_rack,
                min: unsigned(simple.min_cardinality),
                max: (simple.max_cardinality != i32::MAX).then(|| unsigned(simple.max_cardinality)),
            }),
            // Even beside the tags of an anti-affinity, this says which nodes to use.
            TargetType::NodeAttribute if key == PARTITION => {
                values.resize(values.len().max(1), String::new());
                all.attributes.push(AttributeTest { name: key, values, negated: false });
            }
            TargetType::NodeAttribute => {
                let name = if key.contains('/') { key } else { format!("{DEFAULT_PREFIX}/{key}") };
                all.attributes.push(AttributeTest { name, values, negated });
            }
            TargetType::Self_ => return Err(unsupported("the target self; name the tags")),
        }
    }
    Ok(())
}

fn unsupported(what: &str) -> Exception {
    let message = format!("a placement constraint cannot have {what}");
    Exception::new(Exception::INVALID_RESOURCE_REQUEST, message)
}

/// The label that a constraint requires of every node, if it names one.
pub fn required_label(constraint: &Constraint) -> Result<Option<String>, Exception> {
    match constraint.attributes.iter().find(|test| test.name == PARTITION).map(|test| &*test.values)
    {
        None => Ok(None),
        Some([label]) => Ok(Some(label.clone())),
        Some(_) => Err(unsupported("more than one node partition")),
    }
}

impl From<Constraint> for yarn::PlacementConstraint {
    fn from(ours: Constraint) -> Self {
        let simple =
            |scope: &str, target, (min, max): (i32, i32), code: Option<NodeAttributeOpCode>| {
                let simple = yarn::SimplePlacementConstraint {
                    scope: scope.to_owned(),
                    target_expressions: vec![target],
                    min_cardinality: min,
                    max_cardinality: max,
                    attribute_op_code: code.map(Into::into),
                };
                Self { simple_constraint: Some(simple), composite_constraint: None }
            };
        let composite = |kind: CompositeType, child_constraints| {
            let composite = yarn::CompositePlacementConstraint {
                composite_type: kind.into(),
                child_constraints,
            };
            Self { simple_constraint: None, composite_constraint: Some(composite) }
        };
        let target = |kind: TargetType, target_key, target_values| {
            yarn::PlacementConstraintTarget { target_type: kind.into(), target_key, target_values }
        };

        let mut all = Vec::new();
        for Cardinality { tags, namespace, by_rack, min, max } in ours.cardinalities {
            let (scope, range) =
                (if by_rack { "rack" } else { "node" }, (int(min), max.map_or(i32::MAX, int)));
            all.push(simple(
                scope,
                target(TargetType::AllocationTag, namespace, tags),
                range,
                None,
            ));
        }
        for AttributeTest { name, values, negated } in ours.attributes {
            let code = if negated { NodeAttributeOpCode::Ne } else { NodeAttributeOpCode::Eq };
            all.push(simple(
                "node",
                target(TargetType::NodeAttribute, name, values),
                (-1, -1),
                Some(code),
            ));
        }
        for Alternatives { any } in ours.alternatives {
            all.push(composite(CompositeType::Or, any.into_iter().map(Self::from).collect()));
        }
        if all.len() == 1 { all.remove(0) } else { composite(CompositeType::And, all) }
    }
}

impl yarn::NodeAttributeKey {
    /// From a name with its prefix.
    pub fn named(name: &str) -> Self {
        let (prefix, name) = name.split_once('/').unwrap_or((DEFAULT_PREFIX, name));
        Self { attribute_prefix: prefix.to_owned(), attribute_name: name.to_owned() }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.attribute_prefix.trim(), self.attribute_name.trim())
    }
}

pub fn attribute_map(theirs: Vec<yarn::NodeAttribute>) -> v1::Attributes {
    let entry = |each: yarn::NodeAttribute| {
        (each.attribute_key.full_name(), each.attribute_value.trim().to_owned())
    };
    v1::Attributes { values: theirs.into_iter().map(entry).collect() }
}

pub fn attribute_list(ours: v1::Attributes) -> Vec<yarn::NodeAttribute> {
    let attribute = |(name, attribute_value): (String, String)| yarn::NodeAttribute {
        attribute_key: yarn::NodeAttributeKey::named(&name),
        attribute_type: yarn::NodeAttributeType::String.into(),
        attribute_value,
    };
    ours.values.into_iter().map(attribute).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constraint_survives_the_trip_through_hadoops_form() {
        let count = |tag: &str, by_rack, max| Constraint {
            cardinalities: vec![Cardinality {
                tags: vec![tag.into()],
                namespace: "all".into(),
                by_rack,
                min: 1,
                max,
            }],
            ..Constraint::default()
        };
        let test = AttributeTest {
            name: "nm.yarn.io/os".into(),
            values: vec!["arm".into()],
            negated: true,
        };
        let any = vec![count("a", true, None), count("b", false, Some(3))];
        let ours = Constraint {
            attributes: vec![test],
            alternatives: vec![Alternatives { any }],
            ..count("c", false, Some(2))
        };
        assert_eq!(
            Constraint::try_from(yarn::PlacementConstraint::from(ours.clone())).ok(),
            Some(ours)
        );
    }
}
