//! A `[[queue]]` table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use triply_proto::v1::{Amount, QueueOrdering, QueueSettings, QueueShare, QueueSpec};
use triply_state::queues::WHOLE;

use super::notation::{Limit, Millis, Number, Ordering, People, Quantity, Ratio, Size};
use crate::values;

const DEFAULT_MASTER_SHARE: Option<u64> = Some(WHOLE / 2);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// Absent only in `automatic`.
    pub path: Option<Spanned<String>>,
    stopped: Option<bool>,
    guaranteed: Option<Quantity>,
    maximum: Option<Quantity>,
    weight: Option<Number>,
    ordering: Option<Ordering>,
    priority: Option<i32>,
    user_limit_factor: Option<Number>,
    minimum_user_limit: Option<Ratio>,
    master_share: Option<Limit>,
    max_applications: Option<u32>,
    max_applications_per_user: Option<u32>,
    max_running: Option<u32>,
    max_allocation: Option<Size>,
    default_priority: Option<i32>,
    max_lifetime: Option<Millis>,
    default_lifetime: Option<Millis>,
    submit: Option<People>,
    administer: Option<People>,
    labels: Option<Vec<String>>,
    default_label: Option<String>,
    preemptable: Option<bool>,
    preemptable_within: Option<bool>,
    guarantee_timeout: Option<Millis>,
    fair_share_timeout: Option<Millis>,
    fair_share_threshold: Option<Ratio>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    user_weights: BTreeMap<String, Number>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    label: BTreeMap<String, Share>,
    pub automatic: Option<Box<Queue>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Share {
    guaranteed: Option<Quantity>,
    maximum: Option<Quantity>,
    weight: Option<Number>,
}

impl Queue {
    pub fn into_settings(self, is_leaf: bool) -> QueueSettings {
        let share =
            Share { guaranteed: self.guaranteed, maximum: self.maximum, weight: self.weight };
        let default_master_share = DEFAULT_MASTER_SHARE.filter(|_| is_leaf);
        QueueSettings {
            stopped: self.stopped.unwrap_or(false),
            share: share.into(),
            label_shares: self
                .label
                .into_iter()
                .map(|(name, share)| (name, share.into()))
                .collect(),
            labels: self.labels.map(values::labels),
            default_label: self.default_label,
            ordering: self.ordering.map_or(QueueOrdering::Unspecified, |each| each.0).into(),
            priority: self.priority.unwrap_or(0),
            user_limit_factor_ppm: self.user_limit_factor.map(|number| number.0),
            minimum_user_limit_ppm: self.minimum_user_limit.map(|ratio| ratio.0),
            user_weights_ppm: self.user_weights.into_iter().map(|(user, n)| (user, n.0)).collect(),
            master_share_ppm: self.master_share.map_or(default_master_share, |limit| limit.0),
            max_applications: self.max_applications,
            max_applications_per_user: self.max_applications_per_user,
            max_running: self.max_running,
            max_allocation: self.max_allocation.map(|size| size.0.absolute).unwrap_or_default(),
            default_priority: self.default_priority,
            max_lifetime_ms: self.max_lifetime.map(|ms| ms.0),
            default_lifetime_ms: self.default_lifetime.map(|ms| ms.0),
            submit: self.submit.map(|people| people.0),
            administer: self.administer.map(|people| people.0),
            preemptable: self.preemptable,
            preemptable_within: self.preemptable_within,
            guarantee_timeout_ms: self.guarantee_timeout.map(|ms| ms.0),
            fair_share_timeout_ms: self.fair_share_timeout.map(|ms| ms.0),
            fair_share_threshold_ppm: self.fair_share_threshold.map(|ratio| ratio.0),
        }
    }

    pub fn from_spec(spec: QueueSpec, is_leaf: bool) -> Self {
        Self {
            path: Some(Spanned::new(0..0, spec.path)),
            automatic: spec.template.map(|template| Box::new(Self::from_settings(template, true))),
            ..Self::from_settings(spec.settings, is_leaf)
        }
    }

    fn from_settings(settings: QueueSettings, is_leaf: bool) -> Self {
        let ordering = Some(settings.ordering()).filter(|o| *o != QueueOrdering::Unspecified);
        let Share { guaranteed, maximum, weight } = settings.share.into();
        let largest = Amount { absolute: settings.max_allocation, ..Amount::default() };
        let usual = settings.master_share_ppm == DEFAULT_MASTER_SHARE.filter(|_| is_leaf);
        Self {
            path: None,
            stopped: settings.stopped.then_some(true),
            guaranteed,
            maximum,
            weight,
            ordering: ordering.map(Ordering),
            priority: Some(settings.priority).filter(|priority| *priority != 0),
            user_limit_factor: settings.user_limit_factor_ppm.map(Number),
            minimum_user_limit: settings.minimum_user_limit_ppm.map(Ratio),
            master_share: (!usual).then_some(Limit(settings.master_share_ppm)),
            max_applications: settings.max_applications,
            max_applications_per_user: settings.max_applications_per_user,
            max_running: settings.max_running,
            max_allocation: written(largest).map(Size),
            default_priority: settings.default_priority,
            max_lifetime: settings.max_lifetime_ms.map(Millis),
            default_lifetime: settings.default_lifetime_ms.map(Millis),
            submit: settings.submit.map(People),
            administer: settings.administer.map(People),
            labels: settings.labels.map(|may| if may.all { vec!["*".into()] } else { may.names }),
            default_label: settings.default_label,
            preemptable: settings.preemptable,
            preemptable_within: settings.preemptable_within,
            guarantee_timeout: settings.guarantee_timeout_ms.map(Millis),
            fair_share_timeout: settings.fair_share_timeout_ms.map(Millis),
            fair_share_threshold: settings.fair_share_threshold_ppm.map(Ratio),
            user_weights: settings
                .user_weights_ppm
                .into_iter()
                .map(|(u, n)| (u, Number(n)))
                .collect(),
            label: settings.label_shares.into_iter().map(|(name, s)| (name, s.into())).collect(),
            automatic: None,
        }
    }
}

fn written(amount: Amount) -> Option<Amount> {
    Some(amount).filter(|amount| *amount != Amount::default())
}

impl From<Share> for QueueShare {
    fn from(share: Share) -> Self {
        Self {
            guaranteed: share.guaranteed.map(|quantity| quantity.0).unwrap_or_default(),
            maximum: share.maximum.map(|quantity| quantity.0).unwrap_or_default(),
            weight_ppm: share.weight.map(|number| number.0),
        }
    }
}

impl From<QueueShare> for Share {
    fn from(share: QueueShare) -> Self {
        Self {
            guaranteed: written(share.guaranteed).map(Quantity),
            maximum: written(share.maximum).map(Quantity),
            weight: share.weight_ppm.map(Number),
        }
    }
}
