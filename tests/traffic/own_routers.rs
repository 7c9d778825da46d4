//! A rollout that steers a router of the embedder's own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use trimtab::RolloutPhase::*;
use trimtab::Step::{SetMirrorRoute, SetWeight};
use trimtab::{Destination, HeaderRule, MirrorRule, Result, Rollout, Router, Store, Timing, Verification};

use crate::support::shop::{Shop, pause};
use crate::support::traffic::{cart, shadow};
use crate::support::until;
use crate::support::world::On;

on_both_backends!(another_router_is_driven_in_order_and_holds_the_step_until_it_confirms);

/// Notes its calls, and shows a weight only while it is not stuck.
#[derive(Clone, Default)]
struct Mesh(Arc<Mutex<MeshState>>);

#[derive(Default)]
struct MeshState {
    calls: Vec<String>,
    weight: i32,
    is_stuck: bool,
    panics: bool,
}

impl Mesh {
    fn note(&self, call: String) -> Result<()> {
        self.0.lock().unwrap().calls.push(call);
        Ok(())
    }

    fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().calls)
    }
}

#[async_trait]
impl Router for Mesh {
    fn type_name(&self) -> &str {
        "Mesh"
    }

    async fn init(&self) -> Result<()> {
        Ok(())
    }

    async fn set_weight(&self, _: &Rollout, weight: i32, _: &[Destination]) -> Result<()> {
        let mut state = self.0.lock().unwrap();
        state.calls.push(format!("weight {weight}"));
        state.weight = if state.is_stuck { state.weight } else { weight };
        Ok(())
    }

    async fn verify_weight(&self, _: &Rollout, weight: i32, _: &[Destination]) -> Result<Verification> {
        let panics = self.0.lock().unwrap().panics;
        assert!(!panics, "this panic is the test's own");
        Ok(if self.0.lock().unwrap().weight == weight { Verification::Verified } else { Verification::NotVerified })
    }

    async fn update_hash(&self, _: &Rollout, canary: &str, stable: &str, _: &[Destination]) -> Result<()> {
        self.note(format!("hashes {canary} {stable}"))
    }

    async fn set_header_route(&self, _: &Rollout, rule: &HeaderRule) -> Result<()> {
        self.note(format!("header {} {}", rule.name, rule.matches.len()))
    }

    async fn set_mirror_route(&self, _: &Rollout, rule: &MirrorRule) -> Result<()> {
        self.note(format!("mirror {}", rule.name))
    }

    async fn remove_managed_routes(&self, _: &Rollout) -> Result<()> {
        self.note("no rules".to_owned())
    }

    async fn release(&self, _: &Rollout, _: Option<&Rollout>) -> Result<()> {
        self.note("release".to_owned())
    }
}

async fn another_router_is_driven_in_order_and_holds_the_step_until_it_confirms(on: On) {
    let (mesh, timing) = (Mesh::default(), Timing::default().verify_interval(Duration::from_millis(50)));
    let shop = Shop::open(on, Store::builder().converge(true).timing(timing).router("mesh", mesh.clone())).await;
    let rollout = cart().router("mesh", true).steps([SetMirrorRoute(shadow()), SetWeight(10), pause()]);
    mesh.0.lock().unwrap().is_stuck = true;
    shop.traffic.put_rollout(&rollout).await.unwrap();
    shop.run("cart-new", 0..1).await;
    until("it waits", async || shop.waiting().await == "the router mesh: it does not show the weight yet").await;
    assert_eq!(shop.status().await.step, 1);
    mesh.0.lock().unwrap().is_stuck = false;
    until("it pauses", async || shop.status().await.phase == Paused).await;
    let calls = mesh.take_calls();
    assert_eq!(calls[calls.len() - 4..], ["header qa 0", "mirror shadow", "hashes cart-new cart-old", "weight 10"]);

    mesh.0.lock().unwrap().weight = 99;
    until("the drift is put right", async || mesh.0.lock().unwrap().weight == 10).await;

    // A router that fails keeps the old canary's instances, and its hash.
    mesh.0.lock().unwrap().panics = true;
    until("it fails", async || shop.waiting().await == "the router mesh: the router panicked").await;
    mesh.take_calls();
    shop.traffic.put_rollout(&rollout.canary_process("cart-v3")).await.unwrap();
    shop.wait(60).await;
    assert_eq!((shop.count("cart-new").await, shop.count("cart-v3").await), (1, 0));
    mesh.0.lock().unwrap().panics = false;
    until("the new version starts", async || shop.waiting().await.ends_with("of cart-v3 is available")).await;
    let calls = mesh.take_calls();
    let position = |call: &str| calls.iter().position(|made| made == call).unwrap();
    assert!(position("weight 0") < position("hashes cart-v3 cart-old"), "{calls:?}");

    shop.traffic.delete_rollout("shop", "cart").await.unwrap();
    assert_eq!(mesh.take_calls(), ["release"]);
}
