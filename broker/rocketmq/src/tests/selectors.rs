use tailrace_log::batch::RecordView;

use super::{message, sent};
use crate::Verdict::{Match, NoMatch, Unreadable};
use crate::proto::{FilterExpression, FilterType};
use crate::{Code, Refusal, Selector, Verdict};

fn parse(kind: FilterType, text: &str) -> Result<Selector, Refusal> {
    Selector::of(Some(&FilterExpression { r#type: kind.into(), expression: text.into() }))
}

fn verdict(kind: FilterType, text: &str) -> Verdict {
    let properties = [("n", "5"), ("price", "2.5"), ("name", "it's"), ("on", "True"), ("tag", "own")];
    let content = sent(message(&properties, |it| it.tag = Some("paid".into()))).unwrap().content;
    let (selector, record) = (parse(kind, text).unwrap(), RecordView::of_content(&content).unwrap());
    let again = Selector::from_canonical(selector.canonical()).unwrap();
    assert_eq!((&again, again.judge(&record)), (&selector, selector.judge(&record)), "{text}");
    selector.judge(&record)
}

#[test]
fn tags_match_exactly() {
    for (text, expected) in [
        ("*", Match),
        ("", Match),
        ("new || paid", Match),
        ("Paid", NoMatch),
        ("own", NoMatch),
        ("pai||d", NoMatch),
    ] {
        assert_eq!(verdict(FilterType::Tag, text), expected, "{text}");
    }
}

#[test]
fn sql_follows_rocketmqs_rules() {
    let cases = [
        ("TAGS = 'paid' and tag = 'own' AND UNIQ_KEY = '01AB'", Match),
        ("TAGS is not null and TAGS in ('new', 'paid')", Match),
        ("n BETWEEN 5 AND 6 AND n > -1 AND n <> 4 AND 6 > n AND n >= 5L", Match),
        ("n NOT BETWEEN 5 AND 6", NoMatch),
        ("n = '5.0'", NoMatch),
        ("n = 5.0 AND price < n AND price > 2.4e0 AND price > .5", Match),
        ("name = 'it''s' AND name CONTAINS '''' AND name STARTSWITH 'it' AND name NOT ENDSWITH 'x'", Match),
        ("on = TRUE /* any case */ -- to the end", Match),
        ("on", NoMatch),
        ("absent IS NULL AND n IS NOT NULL", Match),
        ("absent <> 'a'", NoMatch),
        ("NOT (absent = 'a')", NoMatch),
        ("absent NOT IN ('a')", NoMatch),
        ("absent NOT CONTAINS 'a'", NoMatch),
        ("absent = 'a' OR n = 5", Match),
        ("NOT (absent = 'a' AND n = 4)", Match),
        ("price > 2", Unreadable),
        ("name > 2.0 OR n = 5", Unreadable),
        ("n = 5 OR name > 2.0", Match),
    ];
    for (text, expected) in cases {
        assert_eq!(verdict(FilterType::Sql, text), expected, "{text}");
    }
}

#[test]
fn filters_are_the_same_whatever_their_spacing() {
    assert_eq!(parse(FilterType::Tag, "b||a"), parse(FilterType::Tag, " a || b ||"));
    assert_eq!(parse(FilterType::Sql, "a=1 and b is null"), parse(FilterType::Sql, "a = 1\nAND b IS NULL"));
    assert_ne!(parse(FilterType::Sql, "a = 'x y'"), parse(FilterType::Sql, "a = 'x  y'"));
    assert_ne!(parse(FilterType::Sql, "a"), parse(FilterType::Tag, "a"));
}

#[test]
fn a_star_in_a_list_stays_a_tag_on_its_way_to_a_leader() {
    let at_leader =
        |text| Selector::from_canonical(parse(FilterType::Tag, text).unwrap().canonical()).unwrap();
    assert_eq!(["*", "||*", "* || *"].map(|text| at_leader(text).takes_all()), [true, false, false]);
}

#[test]
fn a_bad_filter_is_refused_with_its_fault() {
    let (deep, chained) = ("(".repeat(1000), format!("a{}", " = a".repeat(1000)));
    let cases = [
        ("", "found the end"),
        ("a = ", "found the end"),
        ("a != 1", "write <>"),
        ("a = \"b\"", "single quotes"),
        ("a = 'b", "no closing quote"),
        ("a = 1 b = 2", "found \"b\""),
        ("a.b = 1", "a name has only"),
        ("a = NULL", "IS NULL"),
        ("a > 'b'", "only properties and numbers"),
        ("a IN (1)", "text in single quotes"),
        ("a BETWEEN 2 AND 1", "lesser number first"),
        ("a = 99999999999999999999", "too large"),
        ("1", "no condition"),
        (&deep, "nested too deeply"),
        (&chained, "nested too deeply"),
    ];
    for (text, fault) in cases {
        let refusal = parse(FilterType::Sql, text).unwrap_err();
        assert!(
            refusal.code == Code::IllegalFilterExpression && refusal.message.contains(fault),
            "{text}: {refusal}"
        );
    }
    assert!(["||", "a|b"].iter().all(|text| parse(FilterType::Tag, text).is_err()));
}
