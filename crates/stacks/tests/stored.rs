//! What a server stored before it died in the middle of an update.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use stacks::records::Status;
use stacks::storage::Storage;
use stacks::{Call, Host, Owner, Place, Receipt, Result, Snapshot, Write};

#[derive(Clone, Default)]
struct Records(BTreeMap<String, Vec<u8>>);

impl Snapshot for Records {
    fn get(&self, label: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(label).cloned())
    }

    fn labels(&self, prefix: &str) -> Vec<String> {
        self.0.keys().filter(|it| it.starts_with(prefix)).cloned().collect()
    }
}

/// Every call succeeds.
#[derive(Default)]
struct Server {
    records: Mutex<Records>,
    calls: Mutex<Vec<String>>,
    lock: tokio::sync::Mutex<()>,
}

impl Host for Server {
    fn place(&self) -> Place {
        Place { partition: "aws".into(), region: "here".into(), account: "1".into() }
    }

    fn read(&self) -> Box<dyn Snapshot> {
        Box::new(self.records.lock().unwrap().clone())
    }

    fn write(&self, writes: Vec<Write>) -> BoxFuture<'_, Result<()>> {
        let all = &mut self.records.lock().unwrap().0;
        for (label, value) in writes {
            match value {
                Some(value) => all.insert(label, value),
                None => all.remove(&label),
            };
        }
        Box::pin(async { Ok(()) })
    }

    fn lock(&self) -> &tokio::sync::Mutex<()> {
        &self.lock
    }

    fn random(&self) -> Result<[u8; 16]> {
        Ok(ring::rand::generate(&ring::rand::SystemRandom::new()).unwrap().expose())
    }

    fn call<'a>(
        &'a self,
        _: &'a Owner,
        call: Call,
        input: Value,
        receipt: Option<Receipt>,
    ) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            let made = json!([input["Name"]]);
            if let Some(Receipt { label, .. }) = receipt {
                if self.read().get(&label)?.is_some() {
                    return Ok(made);
                }
                self.write(vec![(label, Some(made.to_string().into()))]).await?;
            }
            self.calls.lock().unwrap().push(format!("{} {}", call.operation, made[0]));
            Ok(made)
        })
    }
}

#[tokio::test]
async fn the_first_format_loads_and_its_update_goes_on_without_repeating_a_call() {
    let lines = include_str!("golden/updating-v1.tsv").lines().filter_map(|it| it.split_once('\t'));
    let records = Records(lines.map(|(label, value)| (label.to_owned(), value.into())).collect());
    let server = Arc::new(Server { records: records.into(), ..Default::default() });
    let stack = Storage::of(&*server).stack("web").unwrap();
    assert_eq!(stack.status, Status::UpdateInProgress);
    assert_eq!(Storage::of(&*server).change_sets(&stack).unwrap()[0].name, "second");

    stacks::run::run(server.clone(), stack).await.unwrap();
    let storage = Storage::of(&*server);
    let stack = storage.stack("web").unwrap();
    assert_eq!((stack.status, &*stack.outputs[0].value), (Status::UpdateComplete, "two"));
    let calls = server.calls.lock().unwrap();
    assert_eq!(*calls, [r#"PutParameter "/last""#, r#"DeleteParameter "/first""#]);
    let (_, oldest) = storage.events(&stack, None, 100).unwrap().pop().unwrap();
    assert_eq!(oldest.status, "CREATE_IN_PROGRESS");
}
