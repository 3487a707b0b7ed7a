//! The annotations of a resource or a content block. A client refuses a whole list for one odd value there.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

static TIME_WITH_ZONE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$")
        .expect("the pattern is valid")
});

pub(super) fn drop_unsound(holder: &mut Value) {
    let Some(Value::Object(annotations)) = holder.get_mut("annotations") else { return };
    let is_a_role = |role: &Value| role == "user" || role == "assistant";
    annotations.retain(|key, value| match key.as_str() {
        "priority" => value.as_f64().is_some_and(|it| (0.0..=1.0).contains(&it)),
        "lastModified" => value.as_str().is_some_and(|it| TIME_WITH_ZONE.is_match(it)),
        "audience" => value.as_array().is_some_and(|roles| roles.iter().all(is_a_role)),
        _ => true,
    });
}
