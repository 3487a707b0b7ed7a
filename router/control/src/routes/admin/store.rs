//! Moving the fleet to another store.

use axum::extract::State;
use axum::{Extension, Json};
use skillway_callstore::{SwitchError, Switched};
use skillway_pipeline::outcome::{Code, Failure};

use crate::api::status::{StoreSwitched, SwitchStore};
use crate::refusal::{Refusal, Reply};
use crate::routes::extract::{App, JsonBody, Who};

pub(crate) async fn switch(
    State(shared): App,
    Extension(caller): Who,
    JsonBody(request): JsonBody<SwitchStore>,
) -> Reply<StoreSwitched> {
    let Switched { from, to, has_changed } =
        match shared.pipeline.store.switch(request.forget_old).await {
            Ok(switched) => switched,
            Err(SwitchError::NotNow(why)) => return Err(Refusal::not_now(why)),
            Err(SwitchError::Store(error)) => {
                return Err(Failure::new(Code::Unavailable, error.to_string())
                    .hint("Run it again once the store answers.")
                    .into());
            }
        };
    if has_changed || request.forget_old {
        tracing::info!(%from, %to, by = %caller.name, forget_old = request.forget_old, "the fleet's store was set");
    }
    Ok(Json(StoreSwitched { ok: true, changed: has_changed, from, to }))
}
