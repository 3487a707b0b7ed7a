//! `skillway import openapi`, from the document to the request on the wire.

use serde_json::json;

use crate::http_skills::Backend;
use crate::support::folder::Folder;
use crate::support::process::skillway;
use crate::support::router::Router;
use crate::{assert_has, assert_mentions};

const SHOP: &str = r##"
openapi: 3.0.3
info: {title: Corner Shop API, version: 2.1.0}
servers: [{url: /v2}]
security: [{token: []}]
paths:
  /orders/{id}:
    parameters: [{name: id, in: path, required: true, schema: {}}]
    put:
      operationId: replaceOrder
      parameters:
        - {name: notify, in: query, schema: {type: boolean}}
        - {name: If-Match, in: header, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}}
      responses: {200: {description: ok, content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}}}
    head: {responses: {200: {description: ok}}}
  /orders:
    get:
      parameters:
        - {name: tags, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
      responses: {200: {description: ok}}
    post:
      operationId: orders/create
      requestBody: {content: {application/x-www-form-urlencoded: {schema: {$ref: "#/components/schemas/Note"}}}}
      responses: {201: {description: ok}}
  /photos:
    post:
      requestBody: {content: {multipart/form-data: {}}}
      responses: {200: {description: ok}}
    get:
      parameters: [{$ref: "other.yaml#/page"}]
      responses: {200: {description: ok}}
components:
  securitySchemes: {token: {type: http, scheme: bearer}}
  schemas:
    Note: {type: object, properties: {text: {type: string}}}
    Order:
      type: object
      required: [id, made]
      properties:
        id: {type: integer, minimum: 0, exclusiveMinimum: true}
        made: {type: string, readOnly: true}
        parent: {nullable: true, allOf: [{$ref: "#/components/schemas/Order"}]}
"##;

#[tokio::test]
async fn each_argument_keeps_its_place_and_what_cannot_be_expressed_is_reported() {
    let (folder, backend) =
        (Folder::new(), Backend::start(200, r#"{"id": 7, "made": "today", "parent": null}"#).await);
    folder.write("shop.yaml", SHOP.replace('\n', "\r\n"));
    let paths = ["shop.yaml", ""].map(|name| folder.path(name).display().to_string());
    let import = ["import", "openapi", &paths[0], "--out", &paths[1]];
    let report = skillway(&import).await.stdout;
    for line in [
        "4 of 6 operations",
        "HEAD /orders/{id}: skipped",
        "other.yaml",
        "CORNER_SHOP_BASE_URL, CORNER_SHOP_TOKEN",
    ] {
        assert_mentions(&report, line);
    }
    let settings =
        [("CORNER_SHOP_BASE_URL", backend.url.as_str()), ("CORNER_SHOP_TOKEN", "s3cret")];
    let router =
        Router::start("dev", "", |command| _ = command.arg(&paths[1]).envs(settings)).await;

    for (skill, arguments, request) in [
        (
            "replace_order",
            json!({"id": 2005000002, "notify": true, "body": {"id": 7, "parent": null}}),
            r#"PUT /v2/orders/2005000002?notify=true {"id":7,"parent":null}"#,
        ),
        (
            "replace_order",
            json!({"id": "a/b c", "If-Match": "7", "body": {"id": 7}}),
            r#"PUT /v2/orders/a%2Fb%20c {"id":7}"#,
        ),
        ("get_orders", json!({"tags": ["a", "b"]}), "GET /v2/orders?tags=a%2Cb "),
        ("orders_create", json!({"text": "a&b"}), "POST /v2/orders text=a%26b "),
    ] {
        assert_has(
            &router.call(&format!("corner_shop.{skill}"), arguments).await,
            json!({"ok": true, "meta": {"version": "2.1.0"}}),
        );
        assert_mentions(backend.seen().last().unwrap(), request);
        assert_mentions(backend.seen().last().unwrap(), "Bearer s3cret");
    }
    assert_mentions(&backend.seen()[1], r#""if-match": "7""#);
    assert_mentions(
        &router.call("corner_shop.replace_order", json!({"id": 1, "body": {"id": 0}})).await["detail"],
        "body.id must be more than 0",
    );

    folder.write("corner_shop.get_orders.contract.json", "edited");
    assert_eq!(
        (
            skillway(&import).await.code,
            folder.read("corner_shop.get_orders.contract.json").as_str()
        ),
        (2, "edited")
    );
}

#[tokio::test]
async fn a_recursive_reference_leads_to_its_own_component() {
    let (folder, by_name) = (Folder::new(), r##"allOf: [{$ref: "#/components/schemas/Order"}]"##);
    let recursive = SHOP
        .replace(by_name, r##"allOf: [{$recursiveRef: "#"}]"##)
        .replace("    Order:\n", "    Order:\n      $recursiveAnchor: true\n");
    let import = async |name: &str, document: &str| {
        folder.write("shop.yaml", document);
        let paths = ["shop.yaml", name].map(|name| folder.path(name).display().to_string());
        skillway(&["import", "openapi", &paths[0], "--out", &paths[1]]).await;
        folder.read(&format!("{name}/corner_shop.replace_order.contract.json"))
    };
    assert!(recursive.contains("$recursiveRef") && recursive.contains("$recursiveAnchor"));
    assert_eq!(import("recursive", &recursive).await, import("plain", SHOP).await);
}

#[tokio::test]
async fn a_contract_that_is_too_large_when_indented_is_still_written_so_that_it_loads() {
    let (folder, many) = (Folder::new(), json!(Vec::from_iter(0..50_000)));
    let large = format!("text: {{type: integer, enum: {many}}}");
    folder.write("shop.yaml", SHOP.replace("text: {type: string}", &large));
    let paths = ["shop.yaml", "out"].map(|name| folder.path(name).display().to_string());
    let report = skillway(&["import", "openapi", &paths[0], "--out", &paths[1]]).await.stdout;
    assert_mentions(report, "4 of 6 operations");
    assert_eq!(skillway(&["contract", "check", &paths[1]]).await.code, 0);
}
