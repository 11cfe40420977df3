//! Which rules an event matches, without trying each.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use model::automation::{Anchor, Causes, Delivery, Input, Lane, Pattern, Rule};
use model::{Account, Name, Timestamp};
use serde_json::Value;

use super::Automation;
use crate::State;

/// Of one event, for all its targets together.
const MOST_RENDERED_BYTES: usize = 16 << 20;

/// The rules of one state. Each is filed under the text that fewest others ask for.
#[derive(Default)]
pub struct Matcher {
    of: OrdMap<Name, Arc<Automation>>,
    account: Account,
    rules: Vec<(Name, Pattern, Rule)>,
    filed: Shelf,
    /// Those that ask for no exact text.
    loose: Vec<usize>,
}

/// It has the shape of an event.
#[derive(Default)]
struct Shelf {
    members: BTreeMap<String, Shelf>,
    by_text: BTreeMap<String, Vec<usize>>,
}

impl Matcher {
    pub fn of(state: &State) -> Self {
        let of = state.indexes.listening_rules.clone();
        let rules = of.values().filter_map(|it| it.as_kind::<Rule>());
        let rules =
            rules.filter_map(|it| Some((it.id.clone(), it.pattern.clone()?, it.body.clone())));
        let rules = Vec::from_iter(rules);
        let anchors = Vec::from_iter(rules.iter().map(|(_, pattern, _)| pattern.anchors()));
        let mut uses = BTreeMap::<_, usize>::new();
        for Anchor { path, texts } in anchors.iter().flatten() {
            texts.iter().for_each(|text| *uses.entry((path, text)).or_default() += 1);
        }
        let rivals = |it: &&Anchor<'_>| it.texts.iter().map(|text| uses[&(&it.path, text)]).max();
        let (mut filed, mut loose) = (Shelf::default(), Vec::new());
        for (number, own) in anchors.iter().enumerate() {
            let Some(Anchor { path, texts }) = own.iter().min_by_key(rivals) else {
                loose.push(number);
                continue;
            };
            let step = |shelf, name: &&str| Shelf::member(shelf, name);
            let shelf = path.iter().fold(&mut filed, step);
            texts.iter().for_each(|it| shelf.by_text.entry((*it).into()).or_default().push(number));
        }
        Self { of, account: state.account().cloned().unwrap_or_default(), rules, filed, loose }
    }

    pub fn is_of(&self, state: &State) -> bool {
        self.of.ptr_eq(&state.indexes.listening_rules)
    }

    /// Whether an event is worth completing. This tries every rule.
    pub fn may_match(&self, event: &Value, is_unknown: &dyn Fn(&str) -> bool) -> bool {
        self.rules.iter().any(|(_, pattern, _)| pattern.may_match(event, is_unknown))
    }

    /// A delivery for each target of each rule that it matches.
    pub fn route(&self, event: &Value, causes: &Causes, now: Timestamp) -> Vec<Delivery> {
        let mut numbers = self.loose.clone();
        self.filed.gather(event, &mut numbers);
        numbers.sort_unstable();
        numbers.dedup();
        let candidates = numbers.into_iter().map(|number| &self.rules[number]);
        let (mut all, mut whole, mut room) = (Vec::new(), None::<Arc<str>>, MOST_RENDERED_BYTES);
        for (id, _, rule) in candidates.filter(|(_, pattern, _)| pattern.matches(event)) {
            let arn = model::automation::arn(&self.account, id);
            for (name, target) in &rule.targets {
                let lane = Lane { is_loop: causes.is_loop(id), ..Lane::new(id, name) };
                // An empty input is refused where it can be reported.
                let input = match &target.input {
                    Input::Event => whole.get_or_insert_with(|| event.to_string().into()).clone(),
                    _ if room == 0 => Arc::default(),
                    own => {
                        let text = own.render(event, &arn).unwrap_or_default();
                        room = room.saturating_sub(text.len());
                        text.into()
                    }
                };
                let number = event["id"].as_str().unwrap_or_default().to_owned();
                let plain = Delivery::new(lane, number, target.order.filled(event), "", now);
                all.push(Delivery { causes: causes.and(id), input, ..plain });
            }
        }
        all
    }
}

impl Shelf {
    fn member<'a>(&'a mut self, name: &str) -> &'a mut Self {
        self.members.entry(name.to_owned()).or_default()
    }

    fn gather(&self, value: &Value, found: &mut Vec<usize>) {
        match value {
            Value::String(text) => found.extend(self.by_text.get(text).into_iter().flatten()),
            Value::Array(items) => items.iter().for_each(|item| self.gather(item, found)),
            Value::Object(members) if !self.members.is_empty() => {
                for (name, value) in members {
                    self.members.get(name).inspect(|shelf| shelf.gather(value, found));
                }
            }
            _ => {}
        }
    }
}

impl State {
    pub fn has_listening_rules(&self) -> bool {
        !self.indexes.listening_rules.is_empty()
    }
}
