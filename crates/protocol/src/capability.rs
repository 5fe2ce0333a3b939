//! Works out which capability a server's input request needs of the client.

use crate::json::{Json, Object};

/// Returns the capabilities that `declared` lacks for this input request, as a capabilities object.
pub fn missing(declared: &Json, method: &str, params: &Object) -> Option<Json> {
    let (name, feature) = match method {
        "roots/list" => ("roots", None),
        "sampling/createMessage" => ("sampling", params.get("tools").map(|_| "tools")),
        "elicitation/create" if params.string("mode").is_some_and(|mode| mode == "url") => {
            ("elicitation", Some("url"))
        }
        "elicitation/create" => ("elicitation", Some("form")),
        // An extension's own request: the client can refuse it for itself.
        _ => return None,
    };
    let offered = declared.at(&[name]).and_then(|features| features.object());
    let lacking = match (offered, feature) {
        (None, Some("form") | None) => None,
        (Some(_), None) => return None,
        // `elicitation: {}` is from before there were modes, and means forms.
        (Some(features), Some("form")) if features.get("url").is_none() => return None,
        (Some(features), Some(feature)) if features.get(feature).is_some() => return None,
        (_, Some(feature)) => Some(feature),
    };
    let features =
        lacking.map_or(Json::EMPTY, |key| Object::default().with(key, Json::EMPTY).to_json());
    Some(Object::default().with(name, features).to_json())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_exactly_what_is_lacking() {
        let (form, url) = ("{}", r#"{"mode":"url"}"#);
        for (declared, method, params, lacking) in [
            ("{}", "roots/list", "{}", Some(r#"{"roots":{}}"#)),
            ("{}", "elicitation/create", form, Some(r#"{"elicitation":{}}"#)),
            (r#"{"elicitation":{}}"#, "elicitation/create", form, None),
            (
                r#"{"elicitation":{}}"#,
                "elicitation/create",
                url,
                Some(r#"{"elicitation":{"url":{}}}"#),
            ),
            (r#"{"elicitation":{"url":{}}}"#, "elicitation/create", url, None),
            (
                r#"{"elicitation":{"url":{}}}"#,
                "elicitation/create",
                form,
                Some(r#"{"elicitation":{"form":{}}}"#),
            ),
            (r#"{"sampling":{}}"#, "sampling/createMessage", "{}", None),
            (
                r#"{"sampling":{}}"#,
                "sampling/createMessage",
                r#"{"tools":[]}"#,
                Some(r#"{"sampling":{"tools":{}}}"#),
            ),
        ] {
            let params = Json::literal(params).object().unwrap();
            let found = missing(&Json::literal(declared), method, &params);
            assert_eq!(found.as_ref().map(Json::text), lacking, "{declared} {method}");
        }
    }
}
