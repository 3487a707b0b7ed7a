use serde_json::json;
use skillway_contracts::SkillId;
use skillway_contracts::search::Index;

#[test]
fn it_reads_every_field_in_english_and_chinese_and_follows_changes() {
    let mut index = Index::default();
    let id = |text| SkillId::parse(text).unwrap();
    index.insert(&id("fx.getExchangeRate"), &json!({"examples": ["How many yen is a dollar?"]}));
    index.insert(&id("订单.查询"), &json!({"description": "根据订单号查询物流状态"}));
    index.insert(&id("天气.预报"), &json!({"when_to_use": "用户问明天会不会下雨", "injected": ["tenant"], "input_schema": {"properties": {"tenant": {}, "postcode": {}}}}));
    let best = |index: &Index, query| {
        index.search(query, 1, |_| true).pop().map(|found| found.0.to_string())
    };
    for (query, expected) in [
        ("exchange rates", "fx.getExchangeRate"),
        ("dollars", "fx.getExchangeRate"),
        ("我的订单到哪了", "订单.查询"),
        ("要下雨吗", "天气.预报"),
        ("postcode", "天气.预报"),
    ] {
        assert_eq!(best(&index, query).unwrap(), expected);
    }
    assert_eq!(best(&index, "the tenant"), None);

    index.insert(&id("fx.getExchangeRate"), &json!({}));
    index.remove(&id("订单.查询"));
    assert_eq!((best(&index, "dollars"), best(&index, "订单")), (None, None));
}
