//! An endpoint's `request` and `result`, by which a source can have other names and units than its skill.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::json::Members;
use skillway_contracts::model::Endpoint;
use skillway_contracts::{Scope, Template};
use skillway_worker::Call;

pub(super) struct Mapping {
    request: Option<Template>,
    result: Option<Template>,
    /// A bare path reads the reply itself, where a template has it under `result`.
    is_result_a_path: bool,
}

/// `None` if the whole template is a path that matches nothing.
fn render(template: &Template, data: &[u8], call: &Call) -> serde_json::Result<Option<Vec<u8>>> {
    let scope = Scope::new(data, call.caller())?.for_user(call.user());
    Ok(template.render_in(&scope)?.map(|text| text.get().into()))
}

impl Mapping {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Self, String> {
        let compile = |template: &Option<Value>| {
            template
                .as_ref()
                .map(Template::path_or_template)
                .transpose()
                .map_err(|error| error.to_string())
        };
        Ok(Self {
            request: compile(&endpoint.request)?,
            result: compile(&endpoint.result)?,
            is_result_a_path: endpoint.result.as_ref().is_some_and(Value::is_string),
        })
    }

    pub(super) fn arguments<'a>(&self, call: &'a Call) -> Result<Cow<'a, [u8]>, String> {
        let Some(template) = &self.request else { return Ok(call.arguments().into()) };
        let data = [br#"{"input":"#, call.arguments(), b"}"].concat();
        let rendered = render(template, &data, call).map_err(|error| error.to_string())?;
        Ok(rendered.ok_or("its path matches nothing")?.into())
    }

    /// `None` if its path matches nothing.
    pub(super) fn result(
        &self,
        call: &Call,
        reply: Vec<u8>,
    ) -> serde_json::Result<Option<Vec<u8>>> {
        let Some(template) = &self.result else { return Ok(Some(reply)) };
        if self.is_result_a_path {
            return render(template, &reply, call);
        }
        // People write `$.price` here as they would in a bare path, so the reply's other members are there too.
        let mut data: Members = serde_json::from_slice(&reply).unwrap_or_default();
        data.insert("input".into(), serde_json::from_slice::<&RawValue>(call.arguments())?);
        data.insert("result".into(), serde_json::from_slice::<&RawValue>(&reply)?);
        render(template, &serde_json::to_vec(&data)?, call)
    }
}
