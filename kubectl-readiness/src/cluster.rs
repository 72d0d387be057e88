//! Requests to the API server, each with a deadline.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, anyhow};
use api_client::{Failure, FailureKind, failure_of};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, Config, Resource,
    api::{ListParams, PostParams},
};
use rules::{CountedRule, NodeView, Rule, SlimNode};
use serde::de::DeserializeOwned;

use crate::output::Progress;

const PAGE: u32 = 500;

/// A kind of object that can be listed.
pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Object for K {}

pub struct Cluster {
    pub client: Client,
    pub config: Config,
    deadline: Duration,
}

impl Cluster {
    pub fn new(config: Config, deadline: Duration) -> Result<Self> {
        let client = Client::try_from(config.clone()).context("cannot use the kubeconfig")?;
        Ok(Self { client, config, deadline })
    }

    pub fn impersonating(&self, user: String, group: &str) -> Result<Self> {
        let mut config = self.config.clone();
        config.auth_info.impersonate = Some(user);
        config.auth_info.impersonate_groups = Some(vec![group.to_owned()]);
        Self::new(config, self.deadline)
    }

    /// Objects of one kind, in every namespace.
    pub fn api<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let server = &self.config.cluster_url;
        match tokio::time::timeout(self.deadline, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error @ kube::Error::Api(_))) => Err(failure_of(error)),
            Ok(Err(error)) => {
                let failure = failure_of(error);
                Err(Failure::new(failure.kind, format!("{server}: {failure}")))
            }
            Err(_) => Err(Failure::new(FailureKind::TimedOut, format!("{server}: no answer in time"))),
        }
    }

    /// Page by page, keeping only what `keep` makes of each object: a large cluster's pods do not fit in memory.
    pub async fn list<K: Object, T>(
        &self,
        filter: ListParams,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (api, kind) = (self.api::<K>(), K::plural(&()));
        let mut filter = filter.limit(PAGE);
        let mut progress = Progress::new(format!("reading {kind}"), None);
        let mut kept = Vec::new();
        loop {
            let page = self.ask(api.list(&filter)).await.with_context(|| format!("cannot list {kind}"))?;
            progress.advance(page.items.len());
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            filter.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if filter.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    pub async fn nodes(&self, selector: Option<&str>) -> Result<Vec<NodeView>> {
        let filter = ListParams { label_selector: selector.map(Into::into), ..ListParams::default() };
        self.list(filter, |node: SlimNode| Some(node.into())).await
    }

    pub async fn node(&self, name: &str) -> Result<NodeView, Failure> {
        Ok(self.ask(self.api::<SlimNode>().get(name)).await?.into())
    }

    /// An order must work in an emergency, so one that cannot be signed goes ahead unsigned.
    pub async fn whoami(&self) -> Option<String> {
        let (api, review) = (self.api::<SelfSubjectReview>(), SelfSubjectReview::default());
        self.ask(api.create(&PostParams::default(), &review)).await.ok()?.status?.user_info?.username
    }

    pub async fn rules(&self) -> Result<Vec<Rule>> {
        self.rules_if_served().await?.ok_or_else(|| {
            anyhow!("this cluster has no NodeReadinessRule CRD; is node-readiness installed, and is the context right?")
        })
    }

    /// `None` without the CRD.
    pub async fn rules_if_served(&self) -> Result<Option<Vec<Rule>>> {
        match self.list(ListParams::default(), |rule: CountedRule| Some(rule.into())).await {
            Err(error) if failed_as(&error, FailureKind::NotServed) => Ok(None),
            listed => listed.map(Some),
        }
    }
}

pub fn failed_as(error: &anyhow::Error, kind: FailureKind) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.kind == kind)
}
